/* Tensors that own their memory. An rp_array is a strided view of reference-counted storage, where
 * an rp_tensor only describes a buffer.
 *
 * Storage remembers the streams that calls have used it on, and is reused only after their work.
 * A call without a stream waits for those streams first. Between streams, order is the caller's
 * business. */
#ifndef REPRISE_TENSOR_H
#define REPRISE_TENSOR_H

#include "reprise/pool.h"

#ifdef __cplusplus
extern "C" {
#endif

/* It never changes, though its elements do, so any number of threads may use it. */
typedef struct rp_array rp_array;

/* ---- Making one ----
 *
 * The pool decides the device and the kind of memory. An array in pinned memory is on the CPU
 * device, and one in managed memory is on its GPU. */

RP_API rp_status rp_array_empty(rp_pool* pool, rp_dtype dtype, size_t rank, const int64_t* shape,
                                rp_stream* stream, rp_array** array);
RP_API rp_status rp_array_zeros(rp_pool* pool, rp_dtype dtype, size_t rank, const int64_t* shape,
                                rp_stream* stream, rp_array** array);
RP_API rp_status rp_array_ones(rp_pool* pool, rp_dtype dtype, size_t rank, const int64_t* shape,
                               rp_stream* stream, rp_array** array);
RP_API rp_status rp_array_full(rp_pool* pool, rp_dtype dtype, size_t rank, const int64_t* shape,
                               double value, rp_stream* stream, rp_array** array);
/* start, start + step and so on, up to but without `stop`. */
RP_API rp_status rp_array_arange(rp_pool* pool, rp_dtype dtype, double start, double stop,
                                 double step, rp_stream* stream, rp_array** array);
/* A copy of dense host data, which may be freed when the call returns. */
RP_API rp_status rp_array_from_host(rp_pool* pool, rp_dtype dtype, size_t rank,
                                    const int64_t* shape, const void* data, rp_stream* stream,
                                    rp_array** array);
/* Round the caller's memory on `device`. `strides` count elements, and NULL means dense. `release`
 * may be NULL. It is called once, from any thread, when no array or work needs the memory; that
 * includes a failure of this call. */
RP_API rp_status rp_array_wrap(rp_device* device, void* data, rp_dtype dtype, size_t rank,
                               const int64_t* shape, const int64_t* strides, void* user,
                               rp_callback release, rp_array** array);

/* Counts one more reference, and returns `array`. */
RP_API rp_array* rp_array_retain(rp_array* array);
RP_API void rp_array_release(rp_array* array);

/* ---- Looking at one ---- */

typedef struct rp_array_info {
  void* data; /* the first element */
  rp_dtype dtype;
  size_t rank;
  const int64_t* shape;
  const int64_t* strides; /* in elements */
  size_t count;           /* of elements */
  rp_device* device;
  rp_memory_kind kind;
  int is_dense; /* row-major, with no gaps */
  int is_read_only;
} rp_array_info;

/* Valid as long as the array. */
RP_API const rp_array_info* rp_array_describe(const rp_array* array);
/* For rp_runner_run: a dense array as an input, or as the place for an output. */
RP_API rp_status rp_array_as_tensor(const rp_array* array, rp_tensor* tensor);

/* ---- Views, which share the storage. A negative axis counts from the end. ---- */

/* The elements start, start + step and so on of one axis, `count` of them. */
RP_API rp_status rp_array_slice(const rp_array* array, int axis, int64_t start, int64_t count,
                                int64_t step, rp_array** view);
/* `axes` has the array's axis for each of the view's. */
RP_API rp_status rp_array_transpose(const rp_array* array, const int* axes, rp_array** view);
/* Of a dense array. One dimension may be -1. */
RP_API rp_status rp_array_reshape(const rp_array* array, size_t rank, const int64_t* shape,
                                  rp_array** view);
/* As NumPy does. The view is read-only. */
RP_API rp_status rp_array_broadcast(const rp_array* array, size_t rank, const int64_t* shape,
                                    rp_array** view);
/* Any view inside the storage. `offset` counts elements from the array's first. */
RP_API rp_status rp_array_view(const rp_array* array, size_t rank, const int64_t* shape,
                               const int64_t* strides, int64_t offset, rp_array** view);

/* ---- Moving elements ---- */

/* Between any devices, dtypes and strides; it converts as ONNX's Cast does. `from` is broadcast to
 * the shape of `to`, and may overlap it. */
RP_API rp_status rp_array_copy(rp_array* to, const rp_array* from, rp_stream* stream);
/* A dense copy in `pool`. RP_UNDEFINED keeps the dtype. */
RP_API rp_status rp_array_to(const rp_array* array, rp_pool* pool, rp_dtype dtype,
                             rp_stream* stream, rp_array** copy);
RP_API rp_status rp_array_fill(rp_array* array, double value, rp_stream* stream);
/* Writes the elements, dense, to host memory of exactly their size. Blocks. */
RP_API rp_status rp_array_read(const rp_array* array, void* data, size_t bytes);

/* For work that the caller puts on `stream` itself: it will follow the array's work on other
 * streams, and the storage will not be reused before it ends. With NULL, this waits for the array's
 * work. */
RP_API rp_status rp_array_use_on(rp_array* array, rp_stream* stream);

#ifdef __cplusplus
}
#endif

#endif /* REPRISE_TENSOR_H */
