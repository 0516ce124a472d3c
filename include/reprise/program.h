/* CUDA source, compiled by NVRTC through the disk cache, and its kernels. */
#ifndef REPRISE_PROGRAM_H
#define REPRISE_PROGRAM_H

#include "reprise/tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Programs ---- */

/* Used by one thread at a time. */
typedef struct rp_program rp_program;

/* `name` appears in the compiler's messages. The source may call cudaGraphSetConditional. */
RP_API rp_status rp_program_create(const char* name, const char* source, rp_program** program);
RP_API void rp_program_release(rp_program* program);

/* A file that the source can include. */
RP_API rp_status rp_program_add_header(rp_program* program, const char* name, const char* contents);
/* key         value
 * flag        one of NVRTC's, such as -DN=4 or -I/usr/local/cuda/include; set it once for each
 * cache_dir   as for a model
 * create_pch  a file for the headers that the source begins with, precompiled
 * use_pch     such a file, which this process made with the same headers and flags */
RP_API rp_status rp_program_set(rp_program* program, const char* key, const char* value);

/* `target` is a GPU's label, or an architecture such as sm_90, which needs no GPU. If the source is
 * wrong the status is RP_INVALID_ARGUMENT, and the error holds the compiler's log. */
RP_API rp_status rp_program_compile(rp_program* program, const char* target);

typedef enum rp_pch_status {
  RP_PCH_NOT_ATTEMPTED = 0, /* not asked for, or the cubin came from the cache */
  RP_PCH_CREATED = 1,
  RP_PCH_USED = 2,
  RP_PCH_FAILED = 3 /* compiled without it; the log says why */
} rp_pch_status;

/* These describe the latest compilation, and are valid until the next. */
RP_API const char* rp_program_log(const rp_program* program);
RP_API rp_pch_status rp_program_pch_status(const rp_program* program);
RP_API int rp_program_was_cached(const rp_program* program);
/* NULL if it failed. */
RP_API const void* rp_program_cubin(const rp_program* program, size_t* bytes);

/* ---- Kernels ---- */

/* Any number of threads may launch it. */
typedef struct rp_kernel rp_kernel;

/* `name` is that of an extern "C" kernel, or a mangled one. This compiles the program for the
 * device, if that has not been done. */
RP_API rp_status rp_program_kernel(rp_program* program, rp_device* device, const char* name,
                                   rp_kernel** kernel);
RP_API void rp_kernel_release(rp_kernel* kernel);

/* Give `array` for a pointer to its first element, or `value` and `bytes` for a copy of those
 * bytes. With both, the value is passed and the array is kept alive, as a tensor map needs. */
typedef struct rp_argument {
  rp_array* array;
  const void* value;
  size_t bytes;
} rp_argument;

/* A 0 in `grid`, `block` or `cluster` counts as 1, except as the first of `grid` or `block`. The
 * arguments' number and sizes are checked against the kernel. */
typedef struct rp_launch {
  size_t struct_size; /* sizeof(rp_launch), so that it can grow */
  rp_kernel* kernel;
  uint32_t grid[3];
  uint32_t block[3];
  uint32_t cluster[3];
  uint32_t shared_bytes; /* dynamic */
  const rp_argument* arguments;
  size_t argument_count;
  /* It may start before the kernel ahead of it ends, and must run griddepcontrol.wait before it
   * touches that one's memory. */
  int starts_early;
} rp_launch;

RP_API rp_status rp_kernel_launch(const rp_launch* launch, rp_stream* stream);

#ifdef __cplusplus
}
#endif

#endif /* REPRISE_PROGRAM_H */
