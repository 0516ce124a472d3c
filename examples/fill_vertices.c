/* A model writes vertices straight into an OpenGL buffer, which OpenGL then reads back. It needs no
 * display: fill_vertices MODEL */
#define GL_GLEXT_PROTOTYPES
#include <EGL/egl.h>
#include <EGL/eglext.h>
#include <GL/gl.h>
#include <reprise/opengl.h>

#include "example.h"

enum { kVertices = 256, kMostDevices = 16 };

static void open_context(const rp_device* gpu) {
  const PFNEGLQUERYDEVICESEXTPROC list =
      (PFNEGLQUERYDEVICESEXTPROC)eglGetProcAddress("eglQueryDevicesEXT");
  const PFNEGLQUERYDEVICEATTRIBEXTPROC ask =
      (PFNEGLQUERYDEVICEATTRIBEXTPROC)eglGetProcAddress("eglQueryDeviceAttribEXT");
  EGLDeviceEXT devices[kMostDevices];
  EGLint count = 0;
  require(list && ask && list(kMostDevices, devices, &count), "EGL cannot list its devices");
  for (int i = 0; i < count; ++i) {
    EGLAttrib ordinal = -1;
    if (!ask(devices[i], EGL_CUDA_DEVICE_NV, &ordinal) || ordinal != rp_device_ordinal(gpu))
      continue;
    EGLDisplay display = eglGetPlatformDisplay(EGL_PLATFORM_DEVICE_EXT, devices[i], NULL);
    require(eglInitialize(display, NULL, NULL) && eglBindAPI(EGL_OPENGL_API), "EGL cannot start");
    EGLContext context = eglCreateContext(display, EGL_NO_CONFIG_KHR, EGL_NO_CONTEXT, NULL);
    require(context && eglMakeCurrent(display, EGL_NO_SURFACE, EGL_NO_SURFACE, context),
            "EGL cannot make a context");
    return;
  }
  require(0, "EGL does not know the GPU");
}

int main(int argc, char** argv) {
  require(argc == 2, "usage: fill_vertices MODEL");
  static float points[kVertices * 2];
  rp_device* gpu = NULL;
  check(rp_device_get("cuda", &gpu));
  open_context(gpu);
  GLuint buffer = 0;
  glCreateBuffers(1, &buffer);
  glNamedBufferData(buffer, sizeof points, NULL, GL_DYNAMIC_DRAW);

  rp_model* model = load_model(argv[1], gpu);
  rp_stream* stream;
  rp_gl_resource* resource;
  rp_array *steps, *vertices;
  rp_binding* binding;
  check(rp_stream_create(gpu, 0, &stream));
  check(rp_array_arange(rp_device_pool(gpu), RP_FLOAT32, 0, 1, 1.0 / kVertices, stream, &steps));
  check(rp_gl_register_buffer(gpu, buffer, RP_GL_WRITE, &resource));
  check(rp_gl_map(resource, RP_FLOAT32, 2, (int64_t[]){kVertices, 2}, stream, &vertices));
  check(rp_binding_create(model, &steps, 1, &vertices, 1, &binding));
  check(rp_binding_enqueue(binding, stream));
  check(rp_gl_unmap(resource, stream));

  glGetNamedBufferSubData(buffer, 0, sizeof points, points);
  require(glGetError() == GL_NO_ERROR, "OpenGL cannot read the buffer");
  print_rows(points, kVertices, 2);

  rp_binding_release(binding);
  rp_array_release(vertices);
  rp_array_release(steps);
  rp_gl_release(resource);
  rp_stream_release(stream);
  rp_model_release(model);
  return 0;
}
