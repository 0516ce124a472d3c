"""Whatever a file's names hold, they stay text."""

import json
import re

import numpy as np
import pytest

from cli.support import infer
from engine.binding import LogCallback, Model, RepriseError, Runner, lib
from engine.machine import needs_nvrtc

from .bad_models import INT64, constant, model, node, value

AWKWARD = '*/ "\\ {0} %n ../é\x1b[2J\u009b\r\nforged: #error'
CONTROLS = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f]")
IDS = np.int64([0, 1, 1])


def lookup(name):
    """Everything in it that has a name has this one, with an ending."""
    ids, table, rows = (f"{name}{part}" for part in ("ids", "table", "rows"))
    gather, negate = node("Gather", "", "", name), node("Neg", "", "y", name + "neg")
    gather.input[:], gather.output[:], negate.input[:] = [table, ids], [rows], [rows]
    made = model([gather, negate], [constant(table, np.float32([5, 7]))], value(ids, INT64, [name]))
    made.graph.name = made.producer_name = name
    return made.SerializeToString()


def assert_harmless(text):
    assert not CONTROLS.search(text), repr(text)
    assert "\nforged" not in text


@needs_nvrtc
def test_they_never_reach_kernel_source(tmp_path):
    """Kernels are cached by a hash of their source."""
    compilations = []
    for name in ("plain", AWKWARD):
        loaded = Model(lookup(name), device="cpu", cache_dir=tmp_path)
        loaded.plan([IDS], "sm_90", compile=True)
        compilations.append(loaded.counters()["compilations"])
    assert compilations == [1, 0]


def test_an_error_shows_them_escaped(device, kernel_cache):
    runner = Runner(Model(lookup(AWKWARD), device=device, cache_dir=kernel_cache))
    assert runner.run([IDS])[0].tolist() == [-5, -7, -7]
    for request in ([IDS + 1], [IDS.astype(np.int32)], {"x": IDS}):
        with pytest.raises(RepriseError, match=r"\{0\} %n \.\./é\\x1b") as caught:
            runner.run(request)
        assert_harmless(str(caught.value))


@needs_nvrtc
def test_the_log_shows_them_escaped(tmp_path):
    """The reason why the cache is not written holds its path."""
    (tmp_path / "file").touch()
    messages = []
    callback = LogCallback(lambda level, message, user: messages.append(message.decode()))
    lib.rp_set_log_callback(0, callback, None)
    try:
        loaded = Model(lookup("a"), device="cpu", cache_dir=tmp_path / "file" / AWKWARD)
        loaded.plan([IDS], "sm_90", compile=True)
    finally:
        lib.rp_set_log_callback(2, None, None)
    [message] = [message for message in messages if "forged" in message]
    assert_harmless(message)


@pytest.mark.parametrize("flags", [["--plan"], ["--dot"], ["--plan", "--json"]], ids=" ".join)
def test_infer_shows_them_escaped(tmp_path, flags):
    (tmp_path / "model.onnx").write_bytes(lookup(AWKWARD))
    np.save(tmp_path / "ids.npy", IDS)
    flags = [*flags, "--input", tmp_path / "ids.npy", "--target", "cpu", "--device", "cpu"]
    done = infer("inspect", tmp_path / "model.onnx", *flags)
    assert "forged" in done.stdout
    assert_harmless(done.stdout + done.stderr)
    if "--json" in flags:
        assert json.loads(done.stdout)["inputs"][0]["shape"] == [AWKWARD]
