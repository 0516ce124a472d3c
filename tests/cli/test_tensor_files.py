"""NumPy, zipfile, json and onnx write the files; an Identity model hands back what was read."""

import io
import json
import zipfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal

from .support import identity, infer, refusal, save_model

ARRAY = np.arange(-5, 19, dtype=np.float32).reshape(2, 3, 4) / 4
DTYPES = ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"]


def npy(array, version=None):
    file = io.BytesIO()
    np.lib.format.write_array(file, array, version)
    return file.getvalue()


def npy_with_header(header, data=b""):
    return b"\x93NUMPY\1\0" + len(header).to_bytes(2, "little") + header.encode() + data


def npy_of_shape(shape):
    return npy_with_header(f"{{'descr': '<f4', 'fortran_order': False, 'shape': {shape}}}")


def npz(array, save=np.savez):
    file = io.BytesIO()
    save(file, array)
    return file.getvalue()


def archive(name, contents, method=zipfile.ZIP_STORED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", method) as members:
        members.writestr(name, contents)
    return file.getvalue()


def streamed_archive(name, contents):
    """As through a pipe: the sizes follow the data. It has a comment too."""
    file = io.BytesIO()
    pipe = SimpleNamespace(write=file.write, flush=file.flush)
    with zipfile.ZipFile(pipe, "w", zipfile.ZIP_DEFLATED) as members:
        members.comment = b"a comment"
        members.writestr(name, contents)
    return file.getvalue()


def archive_that_lies(contents, copies=1, **fields):
    """Its directory lists its one member `copies` times, with `fields` changed."""
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as members:
        members.writestr("x.npy", contents)
        for name, value in fields.items():
            setattr(members.filelist[0], name, value)
        members.filelist *= copies
    return file.getvalue()


def proto(array):
    return onnx.numpy_helper.from_array(array).SerializeToString()


def flipped(contents, index):
    return contents[:index] + bytes([contents[index] ^ 0xFF]) + contents[index + 1 :]


def assert_reads(name, contents, expected):
    Path(name).write_bytes(contents)
    model = save_model(identity(expected.dtype, expected.shape))
    infer("run", model, "--input", name, "--output-dir", ".", "--device", "cpu")
    assert_array_equal(np.load("y.npy"), expected, strict=True)


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype(dtype):
    array = (np.arange(24).reshape(2, 3, 4) * 5 % 7).astype(dtype)
    awkward = np.asfortranarray(array.astype(array.dtype.newbyteorder(">")))
    assert_reads("x.npy", npy(array), array)
    assert_reads("x.npy", npy(awkward), array)
    assert_reads("x.pb", proto(array), array)
    assert_reads("x.json", json.dumps(array.tolist()).encode(), array)


@pytest.mark.parametrize("shape", [(), (1,), (0,), (2, 0), (2, 1, 3, 1, 2)])
def test_every_kind_of_shape(shape):
    array = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
    assert_reads("x.npy", npy(array.copy(order="F")), array)
    assert_reads("x.json", json.dumps(array.tolist()).encode(), array)


GOOD_FILES = {
    "version2.npy": npy(ARRAY, (2, 0)),
    "version3.npy": npy(ARRAY, (3, 0)),
    "python2.npy": npy_with_header(
        '{"shape":(2L,3L,4L),"fortran_order":False,"descr":"<f4"}', ARRAY.tobytes()
    ),
    "plain.npz": npz(ARRAY),
    "compressed.npz": npz(ARRAY, np.savez_compressed),
    "fields.pb": onnx.helper.make_tensor("t", 1, ARRAY.shape, ARRAY.ravel()).SerializeToString(),
    "indented.json": json.dumps(ARRAY.tolist(), indent="\t").replace("\n", "\r\n").encode(),
    "marked.json": json.dumps(ARRAY.tolist()).encode("utf-8-sig"),
    "utf16.json": json.dumps({"é NaN": ARRAY.tolist()}, ensure_ascii=False).encode("utf-16"),
    "notepad_big_endian.json": f"\ufeff{ARRAY.tolist()}\r\n".encode("utf-16-be"),
    "powershell_utf32.json": f"{ARRAY.tolist()}\r\n".encode("utf-32"),
    "utf16_then_a_line_feed.json": str(ARRAY.tolist()).encode("utf-16") + b"\n",
    "streamed.npz": streamed_archive("x.npy", npy(ARRAY)),
    "npy.bin": npy(ARRAY),
    "npz.bin": npz(ARRAY),
    "proto.bin": proto(ARRAY),
    "json.txt": b"\n " + json.dumps(ARRAY.tolist()).encode(),
}


@pytest.mark.parametrize("name", GOOD_FILES)
def test_every_form(name):
    assert_reads(name, GOOD_FILES[name], ARRAY)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_text_keeps_its_characters(encoding):
    words = ["é", "日本", "\U0001f600", "\ufeffNaN"]
    Path("x.json").write_text(json.dumps(words, ensure_ascii=False), encoding)
    model = save_model(identity(object, [4]))
    infer("run", model, "--input", "x.json", "--output-dir", ".", "--device", "cpu")
    assert np.load("y.npy").tolist() == words


def test_an_archive_with_padding_after_it():
    assert_reads("x.npz", npz(ARRAY, np.savez) + bytes(100_000), ARRAY)


def test_a_large_zip64_archive(monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 100)
    array = np.random.default_rng(0).integers(0, 9, 100_000)
    contents = npz(array, np.savez_compressed)
    assert b"PK\6\6" in contents
    assert_reads("x.npz", contents, array)


@pytest.mark.parametrize(
    "array",
    [
        np.float64([np.nan, np.inf, -np.inf, 5e-324]),
        np.int64([-(2**63), 2**63 - 1]),
        np.uint64([0, 2**64 - 1]),
    ],
)
def test_json_extremes(array):
    assert_reads("x.json", json.dumps(array.tolist()).encode(), array)


BAD_FILES = {
    "empty.npy": (b"", "empty"),
    "page.npy": (b"<html>", "does not start as an .npy"),
    "short.npy": (npy(ARRAY)[:-1], "needs 96 bytes of data, but there are 95"),
    "two_arrays.npy": (npy(ARRAY) * 2, "needs 96 bytes"),
    "half_a_header.npy": (npy(ARRAY)[:30], "cut short"),
    "future.npy": (b"\x93NUMPY\x09\0\0\0", "version 9"),
    "keyless.npy": (npy_with_header("{}"), "no 'descr'"),
    "objects.npy": (npy(np.array([None])), "pickled objects"),
    "beyond_unicode.npy": (npy(np.uint32([2**31]).view("U1")), "beyond Unicode"),
    "complex.npy": (npy(np.complex64([1])), "'<c8'"),
    "records.npy": (npy(np.zeros(1, [("a", "f4")])), "records"),
    "negative.npy": (npy_of_shape((-1,)), "negative"),
    "overflowing.npy": (npy_of_shape((2**40, 2**40)), "too many elements"),
    "huge.npy": (npy_of_shape((2**50,)), "but there are 0"),
    "deep.npy": (npy_of_shape((1,) * 65), "more than 64 axes"),
    "short.npz": (npz(ARRAY)[:-30], "cut short"),
    "flipped.npz": (flipped(npz(ARRAY), 200), "checksum"),
    "checkpoint.pt": (archive("data.pkl", b""), "only .npy files"),
    "bzip.npz": (archive("x.npy", npy(ARRAY), zipfile.ZIP_BZIP2), "compression method 12"),
    "locked.npz": (archive_that_lies(npy(ARRAY), flag_bits=1), "encrypted"),
    "overlapping.npz": (archive_that_lies(npy(np.arange(9999)), copies=99), "members overlap"),
    "understated.npz": (archive_that_lies(bytes(1 << 22), file_size=9), "than the 9 bytes"),
    "overstated.npz": (archive_that_lies(npy(ARRAY), file_size=1 << 50), "holds less than"),
    "memberless.npz": (archive_that_lies(b"", copies=0), "empty"),
    "half_a_pair.json": ('["\ud83d"]'.encode("utf-16", "surrogatepass"), "marked as UTF-16LE"),
    "latin1.json": ('["é"]'.encode("latin-1"), "UTF-8"),
    "ragged.json": (b"[[1, 2], [3]]", "the entry at [1] should be a list of 2"),
    "uneven.json": (b"[1, [2]]", "the entry at [1] is [2]"),
    "words.json": (b'[[1, "two"]]', 'the entry at [0, 1] is "two"'),
    "null.json": (b"[null]", "is null"),
    "open.json": (b"[1,\n2", "line 2"),
    "two_documents.json": (b"[1]\n[2]", "not valid JSON"),
    "zero.json": (b"[1]\0[2]", "not JSON text"),
    "deep.json": (b"[" * 100_000, "nests more than 64"),
    "twice.json": (b'{"x": 1, "x": 2}', "names 'x' twice"),
    "nothing.json": (b"{}", "no tensors"),
    "short.pb": (proto(ARRAY)[:-1], "not a whole ONNX tensor"),
    "model.pb": (identity("f4").SerializeToString(), "not a whole ONNX tensor"),
}


@pytest.mark.parametrize("name", BAD_FILES)
def test_bad_files_are_refused_with_the_cause(name):
    contents, cause = BAD_FILES[name]
    Path(name).write_bytes(contents)
    message = refusal("run", save_model(identity("f4", ARRAY.shape)), "--input", name)
    assert message.startswith(f"{name}: ")
    assert cause in message.removeprefix(name)


@pytest.mark.parametrize(("path", "cause"), [("absent.npy", "No such file"), (".", "regular file")])
def test_paths_that_are_no_files(path, cause):
    assert cause in refusal("run", save_model(identity("f4", [1])), "--input", f"x={path}")


def test_damage_anywhere_in_an_archive_is_harmless_or_refused():
    contents = GOOD_FILES["compressed.npz"]
    command = [
        "run",
        save_model(identity("f4", ARRAY.shape)),
        "--device",
        "cpu",
        "--input",
        "x.npz",
    ]
    for index in range(len(contents)):
        Path("x.npz").write_bytes(flipped(contents, index))
        done = infer(*command, "--output-dir", ".", status=None)
        assert done.returncode in (0, 2)
        if done.returncode == 0:
            assert_array_equal(np.load("y.npy"), ARRAY)
