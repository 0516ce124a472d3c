import os
import re
import sys
from pathlib import Path

import numpy as np
import pytest

from cli.support import execute, save_model
from engine.machine import needs_no_gpu

from .support import FOREIGN, LINEAR, NAME, model_of

ASK = """
import sys, numpy as np, onnxruntime

def ask(path="model.onnx", x=np.float32([[1, 2, 3]])):
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    print(session.get_providers()[0], session.run(None, {"x": x})[0].tolist(), flush=True)
    return session
"""
ANSWER = f"{NAME} [[22.0, 28.0]]\n"
PLAIN_ANSWER = "CPUExecutionProvider [[22.0, 28.0]]\n"


@pytest.fixture(autouse=True)
def linear(scratch_folder):
    save_model(LINEAR)


def accelerate(*arguments, status=0):
    return execute(sys.executable, "-m", "reprise.accelerate", *arguments, status=status)


@pytest.fixture
def launch(device):
    def launch(program, *flags, status=0):
        Path("app.py").write_text(ASK + program)
        return accelerate("--device", device, *flags, "app.py", status=status)

    return launch


def test_a_program_that_names_the_cpu_runs_on_reprise(launch, device):
    done = launch("ask(); ask(); sys.exit(5)", status=5)
    assert done.stdout == ANSWER * 2
    label = "cpu" if device == "cpu" else "cuda:0"
    assert done.stderr.splitlines() == [
        f"reprise: {Path('model.onnx').absolute()} (2 sessions)",
        f"  all 2 nodes on Reprise ({label})",
    ]


@pytest.mark.parametrize("program", [["my app.py"], ["-m", "my app"]])
def test_a_program_starts_as_under_python(program):
    Path("my app.py").write_text("import sys; print(__name__, sys.argv, sys.path)")
    arguments = [*program, "--compare", "-m", "é b", "--", "-h"]
    done = accelerate("--device", "cpu", *arguments)
    assert done.stdout == execute(sys.executable, *arguments).stdout
    assert done.stderr == "reprise: the program made no ONNX Runtime session\n"


def test_workers_of_every_kind(launch):
    done = launch("""
import multiprocessing, subprocess
if __name__ == "__main__":
    for method in multiprocessing.get_all_start_methods():
        worker = multiprocessing.get_context(method).Process(target=ask)
        worker.start()
        worker.join()
    subprocess.run([sys.executable, "-c", "import app; app.ask()"])
""")
    assert done.stdout == ANSWER * 4
    assert done.stderr.count("reprise:") == 1
    assert "(4 sessions)" in done.stderr


def test_a_session_that_crosses_a_fork_still_answers(launch):
    done = launch("""
import os
session = ask()
if os.fork() == 0:
    print(session.run(None, {"x": np.float32([[1, 0, 0]])})[0].tolist(), flush=True)
    os._exit(0)
os.wait()
""")
    assert done.stdout == ANSWER + "[[1.0, 2.0]]\n"


def test_the_ways_to_make_a_session(launch):
    done = launch("""
from pathlib import Path
class Mine(onnxruntime.InferenceSession): pass
options, cpu = onnxruntime.SessionOptions(), "CPUExecutionProvider"
sessions = [
    Mine(Path("model.onnx")),
    Mine(Path("model.onnx").read_bytes(), options, [cpu], [{}]),
    Mine(path_or_bytes="model.onnx", sess_options=options, providers=[(cpu, {})]),
    Mine("model.onnx", providers=onnxruntime.get_available_providers()),
    Mine("model.onnx", providers=["CUDAExecutionProvider", cpu]),
]
sessions[0].set_providers([cpu])
for session in sessions:
    first = next(name for name in session.get_providers() if name != "CUDAExecutionProvider")
    print(first, session.run(None, {"x": np.float32([[1, 2, 3]])})[0].tolist())
""")
    assert done.stdout == ANSWER * 5


def test_a_tensorrt_that_is_listed_but_missing(launch):
    done = launch("""
Session, tensorrt = onnxruntime.InferenceSession, "TensorrtExecutionProvider"
create = Session._create_inference_session
def as_in_onnxruntime_gpu(self, providers, *rest):
    if tensorrt in str(providers):
        raise RuntimeError("Please install TensorRT libraries")
    create(self, providers, *rest)
Session._create_inference_session = as_in_onnxruntime_gpu
print(*Session("model.onnx", providers=[tensorrt, "CPUExecutionProvider"]).get_providers())
""")
    assert NAME in done.stdout


def test_a_gpu_provider_keeps_its_place_in_the_list_of_names(launch):
    program = """
session = ask()
session._providers.insert(1, "CUDAExecutionProvider")  # as in onnxruntime-gpu
print(*session.get_providers())
"""
    assert launch(program).stdout == f"{ANSWER}CUDAExecutionProvider {NAME} CPUExecutionProvider\n"


def test_the_programs_own_errors_are_onnx_runtimes(launch):
    program = """
for arguments in [("missing.onnx",), (b"no model",), ("model.onnx", np.float32([[1, 2]]))]:
    try:
        ask(*arguments)
    except Exception as error:
        print(type(error), error)
"""
    assert launch(program).stdout == execute(sys.executable, "app.py").stdout


def test_the_report_says_what_is_left_and_why(launch):
    text = f"g (float[1, 1] x) => (float[1, 1] y) {{ a = Neg(x) y = {FOREIGN}(a) }}"
    save_model(model_of(text))
    done = launch("ask(x=np.float32([[4]]))")
    assert done.stdout == f"{NAME} [[-0.25]]\n"
    assert re.search(r"1 of 2 nodes on Reprise.*\n +1 Inverse: .*not implemented", done.stderr)


def test_compare_reports_the_error(launch):
    w = np.random.default_rng(0).normal(size=(64, 64)).astype(np.float32)
    save_model(model_of("g (float[n, 64] x) => (float[n, 64] y) { y = MatMul(x, w) }", w=w))
    np.save("w", w)
    program = "s = ask(x=np.load('w.npy'))\nfor _ in range(5): s.run(None, {'x': np.load('w.npy')})"
    pattern = r"3 requests compared: error (\S+), Reprise [\d.]+ ms, ONNX Runtime [\d.]+ ms"
    exact = re.search(pattern, launch(program, "--compare").stderr)
    rough = re.search(pattern, launch(program, "--compare", "--option", "precision=bf16").stderr)
    assert float(exact[1]) < 1e-6 < 1e-4 < float(rough[1]) < 1e-2


def test_random_numbers_are_not_comparable(launch):
    save_model("g (float[1, 3] x) => (float[1, 3] y) { y = RandomNormalLike(x) }")
    assert "not comparable: it draws random numbers" in launch("ask()", "--compare").stderr


def test_a_request_that_reprise_cannot_serve_goes_to_onnx_runtime(launch):
    save_model("g (float[n, 1] x) => (float y) { t = Transpose(x) p = MatMul(x, t) "
               "s = Softmax(p) y = ReduceMax <keepdims = 0> (s) }")  # fmt: skip
    done = launch("ask(x=np.zeros((2048, 1), np.float32))", "--option", "memory_limit=4M")
    assert done.stdout == f"{NAME} {1 / 2048}\n"
    assert re.search("left to ONNX Runtime: from one request on: .*limit of 4194304", done.stderr)


def test_install(device):
    program = f"{ASK}\nimport reprise.accelerate as a; ask(); print(a.install({device!r})); ask()"
    done = execute(sys.executable, "-c", program)
    assert done.stdout == PLAIN_ANSWER + "True\n" + ANSWER
    assert "(1 session)" in done.stderr


@needs_no_gpu
def test_with_no_gpu_nothing_changes():
    Path("app.py").write_text(ASK + "ask(); assert 'reprise' not in sys.modules")
    done = accelerate("app.py")
    assert done.stdout == PLAIN_ANSWER
    assert done.stderr.startswith("reprise: there is no GPU, so nothing is changed")


def test_the_environments_own_sitecustomize_still_runs(launch, tmp_path, monkeypatch):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text("import sys; sys.is_customized = True")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"), prepend=os.pathsep)
    assert launch("assert sys.is_customized; ask()").stdout == ANSWER


def test_no_file_is_left_behind(launch, tmp_path, monkeypatch):
    (tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "temporary"))
    launch("ask(); raise KeyError", status=1)
    assert not list((tmp_path / "temporary").glob("reprise*"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "name a script"),
        (["--device", "tpu", "app.py"], "not 'tpu'"),
        (["--option", "colour=red", "app.py"], "colour"),
        (["--option", "precision", "app.py"], "invalid option value"),
    ],
)
def test_wrong_flags(arguments, message):
    assert message in accelerate(*arguments, status=2).stderr
