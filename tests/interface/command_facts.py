"""The commands of `infer`, their flags, their exit statuses, and the fields of their JSON."""

import json
import re

import numpy as np

from cli.support import AFFINE, infer, save_model
from cli.test_verify_command import squares_in_half
from engine.test_caches import TUNED
from generation.decoders import LLAMA

from .json_facts import field_facts

UNKNOWN = "g (float x) => (float y) { y = acme.Odd(x) }"
# A map, an initializer that a request may replace, and a node that the host runs.
UNUSUAL = """g (map(int64, float) m, string[n] s, string[1] end) => (string[n] y)
    <string[1] end = {"."}> { [join] y = StringConcat(s, end) }"""


def report_facts(name, *arguments):
    done = infer(*name.split(), *arguments, "--json", status=None)
    return field_facts(f"infer {name} --json: ", json.loads(done.stdout))


def command_facts(scratch):
    for command in re.findall(
        r"^  (\w+) ", infer("--help").stdout.partition("Subcommands")[2], re.M
    ):
        for flag in re.findall(r"^  (?:-\w,)?(--[\w-]+)", infer(command, "--help").stdout, re.M):
            yield f"infer {command} {flag}"

    model = save_model(AFFINE, scratch / "model.onnx")
    squares = save_model(squares_in_half("f = Softmax(e)"), scratch / "squares.onnx")
    np.save(large := scratch / "large.npy", np.full((2, 4), 300, np.float32))
    llama = LLAMA.write(scratch / "llama")
    shapes, once = ["--shapes", "x:2x3"], ["--duration", 0]
    for name, arguments in [
        ("devices", []),
        ("verify", [model, *shapes]),
        ("verify", [squares, "--input", large]),
        ("inspect", [model, *shapes, "--target", "cpu", "--no-fuse"]),
        ("inspect", [save_model(UNKNOWN, scratch / "unknown.onnx")]),
        ("inspect", [save_model(UNUSUAL, scratch / "unusual.onnx")]),
        ("bench", [model, *shapes, *once, "--profile", "--then-shapes", "x:3x3"]),
        ("bench --generate", [llama, *once, "--prompt-length=2", "--new-tokens=2"]),
    ]:
        facts = report_facts(name, *arguments, "--device", "cpu")
        # Which fields of `devices` are null depends on the machine.
        yield from (fact for fact in facts if name != "devices" or " is a " not in fact)

    for outcome, arguments in [
        ("success", [model, *shapes]),
        ("results that differ", [squares, "--input", large]),
        ("a refusal", [model]),
    ]:
        done = infer("verify", *arguments, "--device", "cpu", status=None)
        yield f"infer exits with {done.returncode} after {outcome}"


def tune_facts(scratch):
    (model := scratch / "model.onnx").write_bytes(TUNED["gemm"].file())
    np.savez(inputs := scratch / "inputs.npz", **TUNED["gemm"].request())
    return report_facts("tune", model, "--input", inputs, "--candidates=2", "--cache-dir", scratch)
