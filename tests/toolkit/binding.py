"""The toolkit's C API through ctypes, with signatures read from its headers."""

import ctypes as c
import re
import weakref
from enum import IntEnum

import numpy as np
import pytest
from onnx import helper

from engine.binding import BUILD, ROOT, RepriseError, Status, raise_failure
from engine.nets import code

Kind = IntEnum("Kind", "DEVICE PINNED MANAGED", start=0)
Statistic = IntEnum("Statistic", "used peak reserved allocations limit", start=0)
Callback = c.CFUNCTYPE(None, c.c_void_p)
LONGS = c.POINTER(c.c_int64)


def struct(**fields):
    """One that starts with its own size gets that filled in."""

    def init(self, *values, **named):
        if "struct_size" in fields:
            named.setdefault("struct_size", c.sizeof(self))
        c.Structure.__init__(self, *values, **named)

    return type("Struct", (c.Structure,), {"_fields_": list(fields.items()), "__init__": init})


After = struct(nodes=c.POINTER(c.c_void_p), count=c.c_size_t)
PoolOptions = struct(
    struct_size=c.c_size_t, kind=c.c_int, limit=c.c_uint64, has_node=c.c_int, node=c.c_int
)
Info = struct(
    data=c.c_void_p,
    dtype=c.c_int,
    rank=c.c_size_t,
    shape=LONGS,
    strides=LONGS,
    count=c.c_size_t,
    device=c.c_void_p,
    kind=c.c_int,
    is_dense=c.c_int,
    is_read_only=c.c_int,
)


def c_type(declaration):
    if "*" in declaration or re.match("rp_(log_)?callback", declaration):
        return c.c_void_p
    known = {
        "void": None,
        "double": c.c_double,
        "int64_t": c.c_int64,
        "size_t": c.c_size_t,
        "uint64_t": c.c_uint64,
        "rp_condition": c.c_uint64,
        "rp_after": After,
    }
    return known.get(declaration.split()[0], c.c_int)


class Library:
    """`rp.array_fill` is rp_array_fill. A failure raises."""

    def __init__(self):
        library = c.CDLL(str(BUILD / "libreprise.so"))
        headers = "".join(path.read_text() for path in (ROOT / "include/reprise").glob("*.h"))
        self.signatures = re.findall(r"^RP_API (.*?) ?\brp_(\w+)\(([^;]*)\);", headers, re.M)
        for result, name, parameters in self.signatures:
            function = library[f"rp_{name}"]
            function.restype = c.c_char_p if result == "const char*" else c_type(result)
            function.argtypes = [c_type(x.strip()) for x in parameters.split(",") if x != "void"]
            if result == "rp_status" and name != "custom_call_fail":
                function.errcheck = raise_failure
            setattr(self, name, function)


rp = Library()


def result(function, *arguments, of=c.c_void_p):
    """What a call returns through its last parameter."""
    value = of()
    function(*arguments, c.byref(value))
    return value.value


def refused(message, status=Status.INVALID_ARGUMENT):
    return pytest.raises(RepriseError, match=f"(?s)^{status.name}: .*{message}")


def longs(values):
    return (c.c_int64 * len(values))(*values)


def ranked(shape):
    return len(shape), longs(shape)


def pointers(handles):
    return (c.c_void_p * len(handles))(*(getattr(x, "_as_parameter_", x) for x in handles))


CALLBACKS = []  # the library may call one at any time


def callback(function):
    CALLBACKS.append(Callback(lambda _: function()))
    return CALLBACKS[-1]


class Handle:
    def __init__(self, pointer, release):
        self._as_parameter_ = pointer
        self.release = weakref.finalize(self, release, pointer)


def create(kind, *arguments):
    pointer = result(getattr(rp, f"{kind}_create"), *arguments)
    return Handle(pointer, getattr(rp, f"{kind}_release"))


class Array(Handle):
    def __init__(self, pointer):
        super().__init__(pointer, rp.array_release)
        self.info = Info.from_address(rp.array_describe(pointer))
        self.dtype = helper.tensor_dtype_to_np_dtype(self.info.dtype)
        self.shape = tuple(self.info.shape[axis] for axis in range(self.info.rank))

    def numpy(self):
        values = np.empty(self.shape, self.dtype)
        rp.array_read(self, values.ctypes.data, values.nbytes)
        return values

    def tolist(self):
        return self.numpy().tolist()

    def in_place(self):
        """Of dense memory that the host reaches. It waits for nothing."""
        memory = (c.c_char * (self.info.count * self.dtype.itemsize)).from_address(self.info.data)
        return np.frombuffer(memory, self.dtype).reshape(self.shape)

    def transpose(self, *axes):
        return array(rp.array_transpose, self, (c.c_int * len(axes))(*axes))

    def slice(self, axis, start, count, step=1):
        return array(rp.array_slice, self, axis, start, count, step)


def array(function, *arguments):
    return Array(result(function, *arguments))


def device_named(label):
    return result(rp.device_get, label.encode())


class Pool(Handle):
    def __init__(self, device, kind=Kind.DEVICE, limit=0, node=None):
        options = PoolOptions(kind=kind, limit=limit, has_node=node is not None, node=node or 0)
        super().__init__(result(rp.pool_create, device, c.byref(options)), rp.pool_release)

    def __getitem__(self, statistic):
        return result(rp.pool_get, self, Statistic[statistic], of=c.c_uint64)

    def empty(self, shape, dtype=np.float32, stream=None):
        return array(rp.array_empty, self, code(dtype), *ranked(shape), stream)

    def full(self, shape, value, dtype=np.float32, stream=None):
        return array(rp.array_full, self, code(dtype), *ranked(shape), value, stream)

    def put(self, values, stream=None):
        values = np.array(values, order="C")
        described = (code(values.dtype), *ranked(values.shape), values.ctypes.data)
        return array(rp.array_from_host, self, *described, stream)


class Op(Handle):
    def __init__(self, name, **attributes):
        super().__init__(result(rp.op_create, name.encode()), rp.op_release)
        for key, value in attributes.items():
            if isinstance(value, list):
                rp.op_set_ints(self, key.encode(), longs(value), len(value))
            elif isinstance(value, str):
                rp.op_set_string(self, key.encode(), value.encode())
            else:
                setter = rp.op_set_int if isinstance(value, int) else rp.op_set_float
                setter(self, key.encode(), value)

    def __call__(self, *inputs, out=None, stream=None):
        outputs = pointers([out])
        rp.op_call(self, pointers(inputs), len(inputs), outputs, 1, stream)
        return out or Array(outputs[0])


class Binding(Handle):
    def __init__(self, model, inputs, outputs=()):
        sides = (pointers(inputs), len(inputs), pointers(outputs), len(outputs))
        super().__init__(result(rp.binding_create, model.handle, *sides), rp.binding_release)
        self.output = Array(rp.array_retain(rp.binding_output(self, 0)))

    def run(self):
        rp.binding_enqueue(self, None)
        return self.output.numpy()
