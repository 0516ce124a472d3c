from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from engine.binding import BUILD, Model
from engine.machine import needs_nvrtc
from engine.nets import Input, Net, code

from .binding import Binding, Handle, array, create, device_named, ranked, refused, result, rp
from .graphs import Graph
from .opengl import TEXTURE_2D, Buffer, Texture, open_context

READ_WRITE, READ, WRITE = range(3)


@pytest.fixture(scope="module")
def gl(gpu):
    if b"without REPRISE_OPENGL" in (BUILD / "libreprise.so").read_bytes():
        pytest.skip("this build has no OpenGL interop")
    return open_context()


def register(gpu, thing, access):
    if isinstance(thing, Buffer):
        made = result(rp.gl_register_buffer, gpu, thing.name.value, access)
    else:
        made = result(rp.gl_register_texture, gpu, thing.name.value, TEXTURE_2D, access)
    return Handle(made, rp.gl_release)


def mapped(resource, like, stream=None):
    return array(rp.gl_map, resource, code(like.dtype), *ranked(like.shape), stream)


@needs_nvrtc
def test_it_needs_a_gpu():
    with refused("OpenGL interop needs a GPU"):
        result(rp.gl_register_buffer, device_named("cpu"), 1, READ)


@pytest.mark.parametrize(("dtype", "channels"), [(np.uint8, 4), (np.float32, 4), (np.float32, 1)])
@pytest.mark.parametrize("kinds", [(Buffer, Texture), (Texture, Buffer), (Texture, Texture)])
def test_a_model_reads_one_resource_and_writes_another(gpu, gl, kinds, dtype, channels):
    values = np.random.default_rng(0).integers(0, 99, (5, 7, channels)).astype(dtype)
    source, target = kinds[0](gl, values), kinds[1](gl, values * 0)
    resources = register(gpu, source, READ), register(gpu, target, WRITE)
    stream = create("stream", gpu, 0)
    x, y = (mapped(resource, values, stream) for resource in resources)
    net = Net("y = Add(x, x)", x=Input(np.dtype(dtype), values.shape))
    rp.binding_enqueue(Binding(Model(net.file(), device="cuda"), [x], [y]), stream)
    for resource in resources:
        rp.gl_unmap(resource, stream)
    np.testing.assert_array_equal(target.read(), values * 2)
    for resource in resources:
        resource.release()


@pytest.mark.parametrize("kind", [Buffer, Texture])
def test_one_graph_serves_every_mapping(gpu, gl, kernels, kind):
    thing, bits = kind(gl, np.zeros((1, 1, 1), np.float32)), np.int32([0])
    resource, graph = register(gpu, thing, READ_WRITE), Graph(gpu)
    graph.add("kernel", kernels.append(mapped(resource, bits), 3))
    executable = graph.instantiate()
    rp.gl_unmap(resource, None)
    with refused("unmapped"):
        rp.executable_launch(executable, None)
    for expected in (3, 33):
        mapped(resource, bits)
        rp.executable_launch(executable, None)
        rp.gl_unmap(resource, None)
        assert thing.read().view(np.int32).item() == expected
    resource.release()


@pytest.mark.parametrize("kind", [Buffer, Texture])
def test_refusals(gpu, gl, kind):
    values = np.zeros((2, 2, 4), np.float32)
    thing = kind(gl, values)
    with ThreadPoolExecutor() as elsewhere, refused("current on this thread"):
        elsewhere.submit(register, gpu, thing, READ).result()
    resource = register(gpu, thing, READ)
    with refused("is not mapped"):
        rp.gl_unmap(resource, None)
    with refused("68 bytes.* 64"):
        mapped(resource, np.zeros(17, np.float32))
    x = mapped(resource, values)
    with refused("already mapped"):
        mapped(resource, values)
    with refused("read-only"):
        rp.array_fill(x, 1, None)
    resource.release()
    with refused("unmapped"):
        x.numpy()
