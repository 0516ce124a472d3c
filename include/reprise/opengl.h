/* OpenGL buffers and textures as arrays. These need a GPU and the build option REPRISE_OPENGL.
 *
 * The OpenGL context must be current on the thread that makes any of these calls. */
#ifndef REPRISE_OPENGL_H
#define REPRISE_OPENGL_H

#include "reprise/tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Used by one thread at a time. */
typedef struct rp_gl_resource rp_gl_resource;

/* What the GPU's work does with it. */
typedef enum rp_gl_access {
  RP_GL_READ_WRITE = 0,
  RP_GL_READ = 1,
  RP_GL_WRITE = 2 /* all of it: what it held is lost */
} rp_gl_access;

/* `buffer` and `texture` are OpenGL's names for them. `target` is GL_TEXTURE_2D or
 * GL_TEXTURE_RECTANGLE, and the texture has 1, 2 or 4 channels. */
RP_API rp_status rp_gl_register_buffer(rp_device* device, uint32_t buffer, rp_gl_access access,
                                       rp_gl_resource** resource);
RP_API rp_status rp_gl_register_texture(rp_device* device, uint32_t texture, uint32_t target,
                                        rp_gl_access access, rp_gl_resource** resource);
/* Waits for its work, and unmaps it if it is mapped. */
RP_API void rp_gl_release(rp_gl_resource* resource);

/* Takes it from OpenGL, in stream order, and gives a dense array for the caller to release. Calls
 * that are given the array after rp_gl_unmap are refused.
 *
 * A buffer's array is the buffer itself, or its start. A texture's is a copy of its first level,
 * [height, width, channels] in any shape of that size, which rp_gl_unmap writes back. */
RP_API rp_status rp_gl_map(rp_gl_resource* resource, rp_dtype dtype, size_t rank,
                           const int64_t* shape, rp_stream* stream, rp_array** array);
/* OpenGL's later commands follow the stream's work. */
RP_API rp_status rp_gl_unmap(rp_gl_resource* resource, rp_stream* stream);

#ifdef __cplusplus
}
#endif

#endif /* REPRISE_OPENGL_H */
