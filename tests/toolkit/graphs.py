"""Programs, kernels and graphs through ctypes."""

import ctypes as c
from enum import IntEnum

from engine.nets import code

from .binding import After, Array, Handle, pointers, ranked, result, rp, struct

NodeKind = IntEnum(
    "NodeKind",
    "empty kernel memcpy memset callback event_record event_wait allocation free child conditional",
    start=0,
)
Argument = struct(array=c.c_void_p, value=c.c_void_p, bytes=c.c_size_t)
Launch = struct(
    struct_size=c.c_size_t,
    kernel=c.c_void_p,
    grid=c.c_uint32 * 3,
    block=c.c_uint32 * 3,
    cluster=c.c_uint32 * 3,
    shared_bytes=c.c_uint32,
    arguments=c.POINTER(Argument),
    argument_count=c.c_size_t,
    starts_early=c.c_int,
)
NodeInfo = struct(node=c.c_void_p, kind=c.c_int)
Edge = struct(start=c.c_void_p, end=c.c_void_p, is_programmatic=c.c_int)


class Kernel(Handle):
    def __call__(self, *values, grid=(1,), block=(1,), **fields):
        """An rp_launch. A value is an array, an int for an int32, or a ctypes object."""
        values = [c.c_int32(x) if isinstance(x, int) else x for x in values]
        arguments = [
            Argument(x._as_parameter_)
            if isinstance(x, Array)
            else Argument(None, c.addressof(x), c.sizeof(x))
            for x in values
        ]
        launch = Launch(kernel=self._as_parameter_, grid=grid, block=block, **fields)
        launch.arguments, launch.argument_count = (Argument * len(values))(*arguments), len(values)
        launch.values = values
        return c.pointer(launch)


class Program(Handle):
    def __init__(self, source, **settings):
        super().__init__(result(rp.program_create, b"own.cu", source.encode()), rp.program_release)
        for key, value in settings.items():
            rp.program_set(self, key.encode(), str(value).encode())

    def kernel(self, device, name):
        return Kernel(result(rp.program_kernel, self, device, name.encode()), rp.kernel_release)


def following(*nodes):
    return After(pointers(nodes), len(nodes))


class Graph(Handle):
    def __init__(self, device=None, body=None):
        super().__init__(body or result(rp.graph_create, device), rp.graph_release)

    def add(self, kind, *arguments, after=()):
        return result(getattr(rp, f"graph_add_{kind}"), self, following(*after), *arguments)

    def allocate(self, shape, dtype, after=()):
        made = c.c_void_p()
        node = self.add("allocation", code(dtype), *ranked(shape), c.byref(made), after=after)
        return node, Array(made.value)

    def condition(self, initial=0):
        return c.c_uint64(result(rp.graph_create_condition, self, initial, of=c.c_uint64))

    def branch(self, kind, condition, count=1, after=()):
        """Returns the node, then its bodies."""
        bodies = (c.c_void_p * count)()
        second = c.byref(bodies, c.sizeof(c.c_void_p)) if count == 2 else None
        rest = {"if": [second], "switch": [count], "while": []}[kind]
        node = self.add(kind, condition, bodies, *rest, after=after)
        return node, *(Graph(body=body) for body in bodies)

    def capture(self, after=()):
        return Handle(result(rp.capture_begin, self, following(*after)), rp.stream_release)

    def _list(self, function, item):
        items = (item * result(function, self, None, 0, of=c.c_size_t))()
        assert result(function, self, items, len(items), of=c.c_size_t) == len(items)
        return items

    def nodes(self):
        return {x.node: NodeKind(x.kind).name for x in self._list(rp.graph_nodes, NodeInfo)}

    def edges(self):
        return {(x.start, x.end): x.is_programmatic for x in self._list(rp.graph_edges, Edge)}

    def dot(self):
        text = result(rp.graph_dot, self)
        drawing = c.string_at(text).decode()
        rp.text_free(text)
        return drawing

    def instantiate(self):
        return Handle(result(rp.graph_instantiate, self), rp.executable_release)

    def run(self):
        rp.executable_launch(self.instantiate(), None)
