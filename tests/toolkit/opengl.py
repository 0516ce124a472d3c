"""A headless OpenGL context through EGL."""

import ctypes as c

import pytest

TEXTURE_2D, RGBA, RED, UNSIGNED_BYTE, FLOAT = 0x0DE1, 0x1908, 0x1903, 0x1401, 0x1406
RGBA8, RGBA32F, R32F, DYNAMIC_DRAW = 0x8058, 0x8814, 0x822E, 0x88E8
CUDA_DEVICE, PLATFORM_DEVICE, OPENGL_API = 0x323A, 0x313F, 0x30A2


def open_context():
    """Makes one current on the first GPU, and returns OpenGL's library."""
    try:
        egl, gl = c.CDLL("libEGL.so.1"), c.CDLL("libOpenGL.so.0")
    except OSError:
        pytest.skip("there is no EGL")
    for name in ("eglGetProcAddress", "eglGetPlatformDisplay", "eglCreateContext"):
        getattr(egl, name).restype = c.c_void_p
    extension = c.CFUNCTYPE(c.c_uint, c.c_void_p, c.c_void_p, c.c_void_p)
    devices, count, ordinal = (c.c_void_p * 16)(), c.c_int(), c.c_ssize_t(-1)
    assert extension(egl.eglGetProcAddress(b"eglQueryDevicesEXT"))(16, devices, c.byref(count))
    ask = extension(egl.eglGetProcAddress(b"eglQueryDeviceAttribEXT"))
    device = next(
        x for x in devices[: count.value] if ask(x, CUDA_DEVICE, c.byref(ordinal)) and not ordinal
    )
    display = c.c_void_p(egl.eglGetPlatformDisplay(PLATFORM_DEVICE, c.c_void_p(device), None))
    assert egl.eglInitialize(display, None, None) and egl.eglBindAPI(OPENGL_API)
    context = c.c_void_p(egl.eglCreateContext(display, None, None, None))
    assert egl.eglMakeCurrent(display, None, None, context)
    return gl


class Buffer:
    def __init__(self, gl, values):
        self.gl, self.like, self.name = gl, values, c.c_uint()
        gl.glCreateBuffers(1, c.byref(self.name))
        gl.glNamedBufferData(self.name, c.c_ssize_t(values.nbytes), values.ctypes, DYNAMIC_DRAW)

    def read(self):
        values = self.like.copy()
        span = c.c_ssize_t(0), c.c_ssize_t(values.nbytes)
        self.gl.glGetNamedBufferSubData(self.name, *span, values.ctypes)
        assert self.gl.glGetError() == 0
        return values


class Texture:
    def __init__(self, gl, values):
        self.gl, self.like, self.name = gl, values, c.c_uint()
        height, width, channels = values.shape
        stored, *self.layout = {
            (4, 1): (RGBA8, RGBA, UNSIGNED_BYTE),
            (4, 4): (RGBA32F, RGBA, FLOAT),
            (1, 4): (R32F, RED, FLOAT),
        }[channels, values.itemsize]
        gl.glCreateTextures(TEXTURE_2D, 1, c.byref(self.name))
        gl.glTextureStorage2D(self.name, 1, stored, width, height)
        gl.glTextureSubImage2D(self.name, 0, 0, 0, width, height, *self.layout, values.ctypes)

    def read(self):
        values = self.like.copy()
        self.gl.glGetTextureImage(self.name, 0, *self.layout, values.nbytes, values.ctypes)
        assert self.gl.glGetError() == 0
        return values
