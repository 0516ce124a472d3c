"""No link takes a model's external data out of its folder, but for the Hugging Face cache's."""

import os
from pathlib import Path

import numpy as np
import onnx
import pytest

from cli.support import identity, refusal, save_model
from engine.binding import Model, Runner, Status
from engine.checks import fails_with

DATA, MODEL, FIFO = b"12345678", object(), object()
REPO, SNAPSHOT = "hub/models--a--b", "hub/models--a--b/snapshots/0123"
HASH = "ab" + "0" * 62


def external_tensor(location):
    tensor = onnx.TensorProto(name="w", dims=[8], data_type=onnx.TensorProto.UINT8)
    tensor.data_location = onnx.TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value=location)
    return tensor


def model_file(location):
    model = identity(np.uint8, inputs=["w"])
    del model.graph.input[:]
    model.graph.initializer.append(external_tensor(location))
    return model.SerializeToString()


def lay_out(files, location="w"):
    """A string is the target of a link."""
    for name, contents in ({"private/dummy": DATA} | files).items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(contents, str):
            os.symlink(contents.format(top=Path.cwd()), name)
        elif contents is FIFO:
            os.mkfifo(name)
        else:
            Path(name).write_bytes(model_file(location) if contents is MODEL else contents)


def cache(folder="", blob=DATA, repo=REPO):
    up = "../" * (2 + folder.count("/"))
    return {
        f"{repo}/blobs/aa": MODEL,
        f"{repo}/blobs/bb": blob,
        f"{repo}/snapshots/0123/{folder}m.onnx": f"{up}blobs/aa",
        f"{repo}/snapshots/0123/{folder}w": f"{up}blobs/bb",
    }


def beside(link, more=None):
    return {"a/m.onnx": MODEL, "a/w": link} | (more or {})


# The files, the model's folder, and the location that the model names.
ALLOWED = {
    "a link within the folder": (beside("sub/real", {"a/sub/real": DATA}), "a", "w"),
    "an absolute link within it": (beside("{top}/a/real", {"a/real": DATA}), "a", "w"),
    "a link to a folder within it": (beside("sub", {"a/sub/real": DATA}), "a", "w/real"),
    "a folder that is a link": (beside(DATA, {"current": "a"}), "current", "w"),
    "the working folder": ({"m.onnx": MODEL, "w": DATA}, "", "w"),
    "the cache": (cache(), SNAPSHOT, "w"),
    "a subfolder in the cache": (cache("onnx/fp16/"), f"{SNAPSHOT}/onnx/fp16", "w"),
    "data in a subfolder in the cache": (cache("data/"), SNAPSHOT, "data/w"),
    "a link to a snapshot": (cache() | {"current": SNAPSHOT}, "current", "w"),
    "a cache that is a link": (cache() | {"moved": "hub"}, "moved" + SNAPSHOT[3:], "w"),
    "a blob that repositories share": (
        cache(blob=f"../../blobs/ab/{HASH}") | {f"hub/blobs/ab/{HASH}": DATA},
        SNAPSHOT,
        "w",
    ),
}
REFUSED = {
    "a link to a file": (beside("../private/dummy"), "a", "w"),
    "an absolute link": (beside("{top}/private/dummy"), "a", "w"),
    "a link to a folder": (beside("../private"), "a", "w/dummy"),
    "a link to the folder above": (beside(".."), "a", "w/private/dummy"),
    "a chain of links": (beside("next", {"a/next": "../private/dummy"}), "a", "w"),
    "a folder with a longer name": (beside("../ab/w", {"ab/w": DATA}), "a", "w"),
    "a file beside a model above": (
        {"m.onnx": MODEL, "a/m.onnx": "../m.onnx", "a/private": "../private"},
        "a",
        "private/dummy",
    ),
    "another name beside the original": (
        {"private/m.onnx": MODEL, "a/m.onnx": "../private/m.onnx", "a/w": "../private/dummy"},
        "a",
        "w",
    ),
    "a device": (beside("/dev/zero"), "a", "w"),
    "a blob that is a link": (cache(blob="{top}/private/dummy"), SNAPSHOT, "w"),
    "blobs that are a link": (
        {f"{REPO}/blobs": "../../private", f"{SNAPSHOT}/w": "../../blobs/dummy"},
        SNAPSHOT,
        "w",
    ),
    "shared blobs that are a link": (
        cache(blob=f"../../blobs/ab/{HASH}") | {"hub/blobs/ab": "../../b", f"b/{HASH}": DATA},
        SNAPSHOT,
        "w",
    ),
    "a file among the shared blobs": (
        cache(blob="../../blobs/ab/abc") | {"hub/blobs/ab/abc": DATA},
        SNAPSHOT,
        "w",
    ),
    "another repository's blob": (
        cache(blob="../../models--c--d/blobs/bb") | cache(repo="hub/models--c--d"),
        SNAPSHOT,
        "w",
    ),
    "a file beside the cache": (cache(blob="../../token") | {"hub/token": DATA}, SNAPSHOT, "w"),
    "the blobs of something else": (
        {"blobs/bb": DATA, "snapshots/0123/w": "../../blobs/bb"},
        "snapshots/0123",
        "w",
    ),
}


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=["file", "memory"])
def read(request):
    def read(files, folder, location):
        lay_out(files, location)
        path = Path(folder, "m.onnx")
        if not path.exists():
            path.write_bytes(model_file(location))
        source = [path] if request.param == "file" else [path.read_bytes(), Path(folder)]
        return Runner(Model(*source, device="cpu")).run({})[0].tobytes()

    return read


@pytest.mark.parametrize("case", ALLOWED)
def test_allowed(read, case):
    assert read(*ALLOWED[case]) == DATA


@pytest.mark.parametrize("case", REFUSED)
def test_refused(read, case):
    with fails_with(Status.INVALID_MODEL, "not inside the model's folder: a link leads to"):
        read(*REFUSED[case])


@pytest.mark.parametrize(
    ("contents", "cause"),
    [(FIFO, "not a regular file"), ("w", "Too many levels"), ("nothing", "No such file")],
)
def test_what_is_no_file(read, contents, cause):
    with fails_with(Status.INVALID_MODEL, cause):
        read(beside(contents), "a", "w")


def test_a_link_to_a_model_reaches_that_model_s_folder_only_under_its_own_name():
    """Or an archive that is also a valid model could link to itself, and reach its neighbours."""
    lay_out(beside(DATA, {"b/m.onnx": "../a/m.onnx", "b/n.onnx": "../a/m.onnx", "b/w": "../a/w"}))
    assert Runner(Model(Path("b/m.onnx"), device="cpu")).run({})[0].tobytes() == DATA
    with fails_with(Status.INVALID_MODEL, "not inside"):
        Model(Path("b/n.onnx"), device="cpu")


def test_a_tensor_file_s_data_stays_in_its_folder_too():
    lay_out({"a/x.pb": external_tensor("w").SerializeToString(), "a/w": "../private/dummy"})
    assert "not inside" in refusal("run", save_model(identity(np.uint8)), "x=a/x.pb")
