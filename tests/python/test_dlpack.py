"""DLPack against NumPy, TVM's FFI, and structs that are written here from the specification."""

import ctypes
import gc
import weakref

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import reprise
from cli.support import AFFINE, affine

X = np.arange(12, dtype=np.float32).reshape(4, 3)
CPU, READ_ONLY, IS_COPIED, PADDED = (1, 0), 1, 2, 4


class Foreign:
    """Shows only the protocol of an array, and gives none of NumPy's own ways in."""

    def __init__(self, array):
        self.__dlpack__ = array.__dlpack__
        self.__dlpack_device__ = array.__dlpack_device__


class Old(Foreign):
    """From before DLPack 1.0."""

    def __init__(self, array):
        super().__init__(array)
        self.__dlpack__ = lambda stream=None: array.__dlpack__()


Deleter = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
Int64s = ctypes.POINTER(ctypes.c_int64)


class Managed(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("context", ctypes.c_void_p),
        ("deleter", Deleter),
        ("flags", ctypes.c_uint64),
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", Int64s),
        ("strides", Int64s),
        ("byte_offset", ctypes.c_uint64),
    )


NAME = b"dltensor_versioned"
new_capsule = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p
)(("PyCapsule_New", ctypes.pythonapi))
open_capsule = ctypes.PYFUNCTYPE(ctypes.POINTER(Managed), ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Written:
    """A producer of X's last three rows, with any field changed."""

    def __init__(self, **changes):
        self.deletions = 0
        fields = {"major": 1, "deleter": Deleter(self.delete), "data": X.ctypes.data}
        fields |= {"device_type": 1, "code": 2, "bits": 32, "lanes": 1, "byte_offset": 12}
        fields |= {"ndim": 2, "shape": (ctypes.c_int64 * 2)(3, 3)}
        self.managed = Managed(**fields | changes)

    def delete(self, _):
        self.deletions += 1

    def __dlpack__(self, **_):
        return new_capsule(ctypes.addressof(self.managed), NAME, None)

    def __dlpack_device__(self):
        return CPU


@pytest.mark.parametrize("wrap", [Foreign, Old, lambda array: array])
@pytest.mark.parametrize("array", [X, X.T, X[::-2, 1:], X[1, 1, ...], X > 4, X.astype("uint16")])
def test_there_and_back_with_no_copy(wrap, array):
    tensor = reprise.from_dlpack(wrap(array))
    for back in (np.from_dlpack(wrap(tensor)), np.asarray(tensor)):
        assert_array_equal(back, array, strict=True)
        assert back.ctypes.data == tensor.address == array.ctypes.data


@pytest.mark.parametrize("wrap", [Foreign, lambda array: array])
def test_memory_lives_as_long_as_its_last_user(wrap):
    array = X.copy()
    watch = weakref.ref(array)
    tensor = reprise.from_dlpack(wrap(array))
    back, unclaimed = np.from_dlpack(tensor[1:]), tensor.__dlpack__()
    del array, tensor
    gc.collect()
    assert_array_equal(back, X[1:])
    del back
    assert watch() is not None
    del unclaimed
    assert watch() is None


def test_read_only_stays_so():
    array = np.frombuffer(X.tobytes(), np.float32)
    for tensor in (reprise.from_dlpack(Foreign(array)), reprise.as_tensor(array)):
        assert not np.from_dlpack(tensor).flags.writeable
        assert not np.asarray(tensor).flags.writeable
        with pytest.raises(reprise.InvalidArgumentError, match="read-only"):
            tensor.fill(0)
        with pytest.raises(BufferError, match="read-only"):
            tensor.__dlpack__()


def test_a_model_takes_and_gives_foreign_tensors(load):
    result = load(AFFINE).run({"x": Foreign(np.asfortranarray(X))})["y"]
    assert_array_equal(np.from_dlpack(result, device="cpu"), affine(X))
    if result.device == "cpu":
        assert np.from_dlpack(result).ctypes.data == result.address
    else:
        with pytest.raises(BufferError, match="needs a copy"):
            result.__dlpack__(dl_device=CPU, copy=False)


@pytest.mark.parametrize("stream", [None, -1, 1, 2])
def test_each_stream_that_the_standard_names(device, stream):
    tensor = reprise.as_tensor(X).to(device)
    consumer = Foreign(tensor)
    consumer.__dlpack__ = lambda **asked: tensor.__dlpack__(**asked | {"stream": stream})
    assert_array_equal(reprise.from_dlpack(consumer).numpy(), X)
    with pytest.raises(ValueError, match="a stream is"):
        tensor.__dlpack__(stream=-2)


def test_a_copy_is_marked():
    capsule = reprise.as_tensor(X).__dlpack__(max_version=(1, 0), copy=True)
    managed = open_capsule(capsule, NAME).contents
    assert (managed.major, managed.flags) == (1, IS_COPIED)
    assert managed.data != X.ctypes.data


@pytest.mark.parametrize(
    ("name", "code", "bits"),
    [
        ("bfloat16", 4, 16),
        ("float8_e4m3fn", 10, 8),
        ("float8_e4m3fnuz", 11, 8),
        ("float8_e5m2", 12, 8),
        ("float8_e5m2fnuz", 13, 8),
        ("float8_e8m0fnu", 14, 8),
        ("float4_e2m1fn", 17, 4),
        ("int4", 0, 4),
        ("uint2", 1, 2),
    ],
)
def test_types_that_numpy_cannot_exchange(name, code, bits):
    array = np.array([1, 2]).astype(getattr(ml_dtypes, name))
    capsule = reprise.as_tensor(array).__dlpack__(max_version=(1, 1))
    managed = open_capsule(capsule, NAME).contents
    assert (managed.code, managed.bits, managed.flags) == (code, bits, PADDED if bits < 8 else 0)
    back = reprise.from_dlpack(Foreign(reprise.as_tensor(array)))
    assert_array_equal(back.numpy(), array, strict=True)


def test_a_negative_stride_as_cupy_writes_it():
    producer = Written(byte_offset=24, strides=(ctypes.c_int64 * 2)((2**64 - 12) // 4, 1))
    assert_array_equal(reprise.from_dlpack(producer), X[2::-1])


def test_an_offset_and_no_strides():
    producer = Written(flags=READ_ONLY)
    tensor = reprise.from_dlpack(producer)
    assert_array_equal(tensor, X[1:])
    assert (tensor.is_read_only, producer.deletions) == (True, 0)
    del tensor
    assert producer.deletions == 1


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"major": 2}, "DLPack 2"),
        ({"device_type": 7}, "neither the CPU nor CUDA"),
        ({"code": 5, "bits": 64}, "type code 5"),
        ({"lanes": 4}, "4 lanes"),
        ({"code": 0, "bits": 4}, "padded"),
        ({"ndim": -1}, "rank -1"),
        ({"shape": None}, "no shape"),
        ({"shape": (ctypes.c_int64 * 2)(3, -3)}, "-3"),
        ({"data": None}, "needs data"),
        ({"byte_offset": 1}, "not aligned"),
    ],
)
def test_a_bad_tensor_is_refused_and_deleted(changes, cause):
    producer = Written(**changes)
    with pytest.raises(reprise.Error, match=cause):
        reprise.from_dlpack(producer)
    assert producer.deletions == 1


def test_the_exchange_api_both_ways():
    tvm_ffi = pytest.importorskip("tvm_ffi")
    # A call takes its arguments, and makes its result, through their type's table.
    echo = tvm_ffi.get_global_func("testing.echo")
    tensor = reprise.as_tensor(X)[1:]
    back = echo(tensor)
    assert isinstance(back, reprise.Tensor)
    assert (back.address, back.shape) == (tensor.address, (3, 3))
    theirs = tvm_ffi.core.DLTensorTestWrapper(tvm_ffi.from_dlpack(X))
    assert hasattr(type(theirs), "__dlpack_c_exchange_api__")
    assert reprise.from_dlpack(theirs).address == X.ctypes.data
