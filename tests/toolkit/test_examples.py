import io
import subprocess

import numpy as np
import onnxruntime
import pytest

from cli.support import BUILD, ROOT, execute, script

EXAMPLES = ROOT / "examples"


@pytest.fixture
def models(tmp_path):
    script("examples/write_models.py", tmp_path)
    return tmp_path


def printed_rows(*command):
    return np.loadtxt(io.StringIO(execute(*command).stdout))


def test_box_blur(models, label):
    rows = printed_rows(
        BUILD / "box_blur", EXAMPLES / "box_blur.cu", models / "sharpen.onnx", label
    )
    image = np.sin(np.arange(45 * 72)).reshape(45, 72)
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(image, 1), (3, 3))
    np.testing.assert_allclose(rows, 2 * image - windows.mean((2, 3)), atol=1e-5)


def test_fill_vertices(gpu, models):
    if not (BUILD / "fill_vertices").exists():
        pytest.skip("this build has no EGL")
    t = np.arange(256) / 256
    points = printed_rows(BUILD / "fill_vertices", models / "spiral.onnx")
    np.testing.assert_allclose(points.T, [t * np.cos(20 * t), t * np.sin(20 * t)], atol=1e-5)


def prepared(frame):
    rows, columns = (np.arange(224) * size // 224 for size in frame.shape[:2])
    image = (frame[rows][:, columns] / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    return np.ascontiguousarray(image.transpose(2, 0, 1)[None], np.float16)


def test_classify_frame(gpu, tmp_path):
    script("models/fill.py", tmp_path, "resnet50")
    file = tmp_path / "resnet50/model.onnx"
    noise = np.random.default_rng(0).integers(0, 256, (3, 240, 320, 3))
    frames = (noise * np.array([[1, 1, 1], [1, 0, 0], [0, 0.2, 0.1]])[:, None, None]).astype("B")
    command = [BUILD / "classify_frame", EXAMPLES / "classify_frame.cu", file, "320", "240"]
    done = subprocess.run(command, input=frames.tobytes(), stdout=subprocess.PIPE, check=True)
    printed = np.loadtxt(io.BytesIO(done.stdout), int)
    assert len({tuple(best) for best in printed}) > 1
    reference = onnxruntime.InferenceSession(file, providers=["CPUExecutionProvider"])
    for frame, best in zip(frames, printed, strict=True):
        logits = reference.run(None, {"image": prepared(frame)})[0][0].astype(np.float32)
        assert len(set(best)) == 5
        np.testing.assert_allclose(logits[best], np.sort(logits)[:-6:-1], rtol=1e-2)
