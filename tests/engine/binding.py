"""The C API through ctypes, close enough to the header that tests can misuse it."""

import ctypes as c
import json
import os
import weakref
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path

import numpy as np
from onnx import helper

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("REPRISE_BUILD", ROOT / "build")).resolve()

HOST, DEVICE = 0, 1
Status = IntEnum(
    "Status",
    "OK PENDING INVALID_ARGUMENT INVALID_MODEL UNSUPPORTED BAD_REQUEST NOT_PREPARED OUT_OF_MEMORY "
    "NO_DEVICE DEVICE_LOST CANCELLED IO_ERROR INTERNAL_ERROR",
    start=0,
)
Counter = IntEnum(
    "Counter",
    "replays graph_builds lowerings compilations allocations weight_bytes arena_bytes",
    start=0,
)
LogCallback = c.CFUNCTYPE(None, c.c_int, c.c_char_p, c.c_void_p)


class Tensor(c.Structure):
    _fields_ = (
        ("name", c.c_char_p),
        ("dtype", c.c_int),
        ("memory", c.c_int),
        ("rank", c.c_size_t),
        ("shape", c.POINTER(c.c_int64)),
        ("data", c.c_void_p),
        ("bytes", c.c_size_t),
    )


class ValueInfo(c.Structure):
    _fields_ = (
        ("name", c.c_char_p),
        ("dtype", c.c_int),
        ("rank", c.c_int64),
        ("dims", c.POINTER(c.c_int64)),
        ("dim_names", c.POINTER(c.c_char_p)),
    )


# A letter for the result, then one for each parameter. `S` is a status.
TYPES = {
    "-": None,
    "S": c.c_int,
    "i": c.c_int,
    "n": c.c_size_t,
    "p": c.c_void_p,
    "t": c.c_char_p,
    "v": c.POINTER(ValueInfo),
}
SIGNATURES = {
    "rp_status_name": "t i",
    "rp_last_error": "t ",
    "rp_version": "t ",
    "rp_set_log_callback": "- ipp",
    "rp_set_thread_count": "S i",
    "rp_thread_count": "i ",
    "rp_text_free": "- p",
    "rp_dtype_name": "t i",
    "rp_dtype_size": "n i",
    "rp_options_create": "S p",
    "rp_options_release": "- p",
    "rp_options_set": "S ptt",
    "rp_options_set_constant": "S pp",
    "rp_model_load": "S tpp",
    "rp_model_load_memory": "S pntpp",
    "rp_model_release": "- p",
    "rp_model_device": "t p",
    "rp_model_device_name": "t p",
    "rp_model_input_count": "n p",
    "rp_model_input": "v pn",
    "rp_model_output_count": "n p",
    "rp_model_output": "v pn",
    "rp_model_overridable_count": "n p",
    "rp_model_overridable": "v pn",
    "rp_model_metadata_count": "n p",
    "rp_model_metadata_key": "t pn",
    "rp_model_metadata": "t pt",
    "rp_model_property": "t pt",
    "rp_model_metadata_size": "n pt",
    "rp_model_property_size": "n pt",
    "rp_model_counter": "n pi",
    "rp_memory_allocate": "S pnp",
    "rp_memory_free": "- pp",
    "rp_memory_copy": "S ppipin",
    "rp_runner_create": "S pp",
    "rp_runner_release": "- p",
    "rp_runner_prepare": "S ppn",
    "rp_runner_output_shapes": "S ppnpn",
    "rp_runner_run": "S ppnpn",
    "rp_runner_submit": "S ppnpnp",
    "rp_runner_poll": "S p",
    "rp_runner_wait": "S p",
    "rp_runner_cancel": "- p",
    "rp_runner_set_cancelled": "- pi",
    "rp_inspect": "S tp",
    "rp_inspect_memory": "S pntp",
    "rp_external_files": "S tp",
    "rp_model_plan": "S ppntip",
    "rp_runner_profile": "S ppnp",
    "rp_runner_tune": "S ppnnp",
}


class RepriseError(Exception):
    def __init__(self, status):
        self.status = Status(status)
        super().__init__(f"{self.status.name}: {lib.rp_last_error().decode(errors='replace')}")


def raise_failure(status, *_):
    if status > Status.PENDING:
        raise RepriseError(status)
    return Status(status)


def open_library():
    library = c.CDLL(str(BUILD / "libreprise.so"))
    for name, signature in SIGNATURES.items():
        function = getattr(library, name)
        function.restype = TYPES[signature[0]]
        function.argtypes = [TYPES[letter] for letter in signature[2:]]
        if signature[0] == "S":
            function.errcheck = raise_failure
    return library


lib = open_library()


def pointer_from(function, *arguments):
    """The result that a call returns through its last parameter."""
    result = c.c_void_p()
    function(*arguments, c.byref(result))
    return result.value


def json_from(function, *arguments):
    text = pointer_from(function, *arguments)
    report = json.loads(c.string_at(text))
    lib.rp_text_free(text)
    return report


@dataclass
class Buffer:
    """A tensor at an address of the caller's choice, or with no data at all."""

    dtype: np.dtype
    shape: tuple
    address: int | None = None
    memory: int = HOST

    @property
    def nbytes(self):
        return int(np.prod(self.shape, dtype=object)) * np.dtype(self.dtype).itemsize


def as_tensor(value, name=None):
    if isinstance(value, np.ndarray):
        assert value.flags.c_contiguous
        value = Buffer(value.dtype, value.shape, value.ctypes.data)
    dtype = helper.np_dtype_to_tensor_dtype(np.dtype(value.dtype))
    shape = (c.c_int64 * len(value.shape))(*value.shape)
    return Tensor(
        name and name.encode(), dtype, value.memory, len(shape), shape, value.address, value.nbytes
    )


def as_tensors(values):
    """A pointer and a count, from arrays and buffers: a dict by name, or a list by position."""
    named = values.items() if isinstance(values, dict) else [(None, value) for value in values]
    return (Tensor * len(values))(*(as_tensor(value, name) for name, value in named)), len(values)


def as_buffer(tensor):
    dtype = helper.tensor_dtype_to_np_dtype(tensor.dtype)
    return Buffer(dtype, tuple(tensor.shape[: tensor.rank]), tensor.data, tensor.memory)


def make_options(settings):
    options = pointer_from(lib.rp_options_create)
    for key, values in settings.items():
        for value in values if isinstance(values, list) else [values]:
            text = json.dumps(value) if isinstance(value, bool) else str(value)
            lib.rp_options_set(options, key.encode(), text.encode())
    return options


class Model:
    def __init__(self, source, data_dir=None, constants=None, **settings):
        """`source` is a path or a file's bytes."""
        options = make_options(settings)
        try:
            for name, value in (constants or {}).items():
                lib.rp_options_set_constant(options, c.byref(as_tensor(value, name)))
            if isinstance(source, bytes):
                folder = data_dir and bytes(data_dir)
                load = (lib.rp_model_load_memory, source, len(source), folder)
            else:
                load = (lib.rp_model_load, bytes(source))
            self.handle = pointer_from(*load, options)
        finally:
            lib.rp_options_release(options)
        self.release = weakref.finalize(self, lib.rp_model_release, self.handle)
        self.output_count = lib.rp_model_output_count(self.handle)

    def counters(self):
        return {counter.name: lib.rp_model_counter(self.handle, counter) for counter in Counter}

    def plan(self, inputs, target=None, compile=False):
        target = target and target.encode()
        return json_from(lib.rp_model_plan, self.handle, *as_tensors(inputs), target, compile)

    def allocate(self, size):
        """Device memory, which the model frees at its release."""
        return pointer_from(lib.rp_memory_allocate, self.handle, size)

    def write(self, address, array):
        lib.rp_memory_copy(self.handle, address, DEVICE, array.ctypes.data, HOST, array.nbytes)

    def upload(self, array, offset=0):
        address = self.allocate(array.nbytes + offset) + offset
        self.write(address, array)
        return Buffer(array.dtype, array.shape, address, DEVICE)

    def read(self, buffer):
        array = np.empty(buffer.shape, buffer.dtype)
        source = (buffer.address, buffer.memory)
        lib.rp_memory_copy(self.handle, array.ctypes.data, HOST, *source, array.nbytes)
        return array


class Runner:
    """Where a method takes `outputs`, the default borrows the runner's host memory."""

    def __init__(self, model):
        self.model = model
        self.handle = pointer_from(lib.rp_runner_create, model.handle)
        self.release = weakref.finalize(self, lib.rp_runner_release, self.handle)

    def _start(self, function, inputs, outputs, *rest):
        count = self.model.output_count
        tensors, count = as_tensors(outputs) if outputs else ((Tensor * count)(), count)
        function(self.handle, *as_tensors(inputs), tensors, count, *rest)
        return [as_buffer(tensor) for tensor in tensors]

    def prepare(self, inputs):
        lib.rp_runner_prepare(self.handle, *as_tensors(inputs))

    def output_shapes(self, inputs):
        return self._start(lib.rp_runner_output_shapes, inputs, None)

    def run_into(self, inputs, outputs=None):
        return self._start(lib.rp_runner_run, inputs, outputs)

    def run(self, inputs):
        return [self.model.read(buffer) for buffer in self.run_into(inputs)]

    def submit(self, inputs, outputs=None, stream=None):
        return self._start(lib.rp_runner_submit, inputs, outputs, stream)

    def poll(self):
        return lib.rp_runner_poll(self.handle)

    def wait(self):
        return lib.rp_runner_wait(self.handle)

    def cancel(self):
        lib.rp_runner_cancel(self.handle)

    def profile(self, inputs):
        return json_from(lib.rp_runner_profile, self.handle, *as_tensors(inputs))

    def tune(self, inputs, most_candidates=0):
        return json_from(lib.rp_runner_tune, self.handle, *as_tensors(inputs), most_candidates)
