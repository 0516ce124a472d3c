/* The C API of Reprise. docs/c-api.md is the guide.
 *
 * Every call that can fail returns a status, and rp_last_error() then names the cause.
 * A model may be used from any number of threads. A runner is used by one thread at a time,
 * except for rp_runner_cancel and rp_runner_set_cancelled. */
#ifndef REPRISE_REPRISE_H
#define REPRISE_REPRISE_H

#include <stddef.h>
#include <stdint.h>

#define RP_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Statuses ---- */

typedef enum rp_status {
  RP_OK = 0,
  RP_PENDING = 1,          /* from rp_runner_poll: the request is still running */
  RP_INVALID_ARGUMENT = 2, /* the call itself is wrong: a null handle, an unknown option */
  RP_INVALID_MODEL = 3,
  RP_UNSUPPORTED = 4,  /* a valid model that this version cannot run */
  RP_BAD_REQUEST = 5,  /* these inputs do not suit the model; the runner stays usable */
  RP_NOT_PREPARED = 6, /* strict_shapes is on and these shapes were not prepared */
  RP_OUT_OF_MEMORY = 7,
  RP_NO_DEVICE = 8,   /* the device asked for, or a library that it needs, is missing */
  RP_DEVICE_LOST = 9, /* the GPU context is broken; restart the process */
  RP_CANCELLED = 10,
  RP_IO_ERROR = 11,
  RP_INTERNAL_ERROR = 12
} rp_status;

RP_API const char* rp_status_name(rp_status status);
/* The cause of this thread's latest failure. Valid until its next failing call. */
RP_API const char* rp_last_error(void);

/* ---- The library ---- */

typedef enum rp_log_level {
  RP_LOG_DEBUG = 0,
  RP_LOG_PROGRESS = 1, /* one step of long work; each replaces the one before */
  RP_LOG_INFO = 2,
  RP_LOG_WARNING = 3
} rp_log_level;
typedef void (*rp_log_callback)(rp_log_level level, const char* message, void* user);

RP_API const char* rp_version(void);
/* Sends messages of `least` and above to `callback`, one at a time and from any thread, or to
 * stderr if it is NULL. The default is RP_LOG_INFO to stderr. */
RP_API void rp_set_log_callback(rp_log_level least, rp_log_callback callback, void* user);
/* Threads for CPU kernels, weight packing and compilation; 0 is one for each usable core. */
RP_API rp_status rp_set_thread_count(int count);
RP_API int rp_thread_count(void);
/* Frees text that a call returned through a char** parameter. */
RP_API void rp_text_free(char* text);

/* ---- Tensors ---- */

/* The values are those of ONNX's TensorProto.DataType.
 *
 * An element of 2 or 4 bits takes a whole byte, as in NumPy's ml_dtypes. The value is in the low
 * bits; the others are ignored in an input, and zero in an output.
 *
 * A string is a const char* to zero-terminated UTF-8 in host memory; NULL stands for "". An
 * output's strings stay valid until the runner's next request, except that one which an input
 * supplied is still the caller's own. */
typedef enum rp_dtype {
  RP_UNDEFINED = 0,
  RP_FLOAT32 = 1,
  RP_UINT8 = 2,
  RP_INT8 = 3,
  RP_UINT16 = 4,
  RP_INT16 = 5,
  RP_INT32 = 6,
  RP_INT64 = 7,
  RP_STRING = 8,
  RP_BOOL = 9,
  RP_FLOAT16 = 10,
  RP_FLOAT64 = 11,
  RP_UINT32 = 12,
  RP_UINT64 = 13,
  RP_BFLOAT16 = 16,
  RP_FLOAT8_E4M3FN = 17,
  RP_FLOAT8_E4M3FNUZ = 18,
  RP_FLOAT8_E5M2 = 19,
  RP_FLOAT8_E5M2FNUZ = 20,
  RP_UINT4 = 21,
  RP_INT4 = 22,
  RP_FLOAT4_E2M1 = 23,
  RP_FLOAT8_E8M0 = 24,
  RP_UINT2 = 25,
  RP_INT2 = 26,
  /* Not element types: see rp_tensor. */
  RP_SEQUENCE = 256,
  RP_MAP = 257
} rp_dtype;

RP_API const char* rp_dtype_name(rp_dtype dtype);
/* Bytes in one element, or 0 for a value that is not a dtype. */
RP_API size_t rp_dtype_size(rp_dtype dtype);

typedef enum rp_memory {
  RP_MEMORY_HOST = 0,
  RP_MEMORY_DEVICE = 1 /* on the model's device; for the CPU device, host memory */
} rp_memory;

/* A dense, row-major tensor. It owns nothing.
 *
 * An input gives every field but `bytes`. Inputs are matched by name, or by position where the
 * name is NULL. Where the model takes a scalar, any shape of one element stands for it.
 *
 * Outputs are in the model's order. The caller sets `memory`, and either `data` with its capacity
 * in `bytes`, or NULL to borrow the runner's memory. The call fills in the rest, and sets `bytes`
 * where it was not a capacity. The name, the shape and borrowed data stay valid until the runner's
 * next request; set `data` to NULL again to borrow again.
 *
 * A value that is not a tensor has one of these in `dtype`:
 *   RP_SEQUENCE   the shape is [n], and `data` points to n rp_tensors in host memory
 *   RP_MAP        likewise, with n = 2: the keys [k], and the values [k], or [m, k] for a sequence
 *                 of m maps
 *   RP_UNDEFINED  an empty optional; as an input, it may also be left out
 * The tensors of such an output are always borrowed, in the memory that `memory` names. */
typedef struct rp_tensor {
  const char* name;
  rp_dtype dtype;
  rp_memory memory;
  size_t rank;
  const int64_t* shape;
  void* data;
  size_t bytes;
} rp_tensor;

/* ---- Options ---- */

typedef struct rp_options rp_options;

RP_API rp_status rp_options_create(rp_options** options);
RP_API void rp_options_release(rp_options* options);
/* key            value
 * device         auto (default), cpu, cuda or cuda:N
 * cache_dir      where compiled kernels are kept; empty for nowhere
 * memory_limit   the most device memory for the model and its runners, such as 500MB or 2GiB; 0
 *                (default) for no limit
 * precision      fp32 (default), ieee, tf32, fp16 or bf16: how float32 GEMMs are computed.
 *                fp8 is fp16, and then quantises the large GEMMs of any 16-bit float
 * keep_float32   a node that `precision` leaves alone; set it once for each node
 * output         an output to compute; set it once for each, in order (default: all)
 * strict_shapes  true or false (default): refuse shapes that were not prepared
 * deterministic  true or false (default): equal requests give equal bits, from the first on. A new
 *                shape then waits for its best kernels.
 * skip_padding   true or false (default): give zeros for the rows of padded tokens, and leave out
 *                their work (docs/shapes.md)
 * timeout_ms     stop a request that runs for longer, as rp_runner_cancel does (default: 0, never)
 * fuse           true (default) or false: false runs one kernel for each primitive
 * portable       true or false (default): on a Hopper card, use the path for earlier ones
 * plan_for       an architecture, such as sm_120: use only the features and shared memory that it
 *                has too. Kernels are still compiled for the real card.
 * self_check     true or false (default): verify the op list after each pass; on the CPU device,
 *                also shuffle the launches and poison freed memory
 * seed           a whole number: with it, every runner draws the same series of random numbers
 * manifest       a manifest of external kernels (docs/backends.md); set it once for each
 * backends       comma-separated backends or kernel names to prefer, such as cublaslt,cudnn */
RP_API rp_status rp_options_set(rp_options* options, const char* key, const char* value);
/* Makes the input that `tensor` names a constant, as if the file held it as an initializer. It must
 * be numbers in host memory. The call copies them, and the model shares that copy. */
RP_API rp_status rp_options_set_constant(rp_options* options, const rp_tensor* tensor);

/* ---- Models ---- */

typedef struct rp_model rp_model;

typedef enum rp_kind {
  RP_KIND_TENSOR = 0,
  RP_KIND_SEQUENCE = 1,
  RP_KIND_MAP = 2,
  RP_KIND_MAPS = 3 /* a sequence of maps that share their keys */
} rp_kind;

/* An input or output as the file declares it. Valid as long as the model. */
typedef struct rp_value_info {
  const char* name;
  rp_dtype dtype;               /* of the tensor, of a sequence's tensors, or of a map's values */
  int64_t rank;                 /* -1 if the file does not say */
  const int64_t* dims;          /* -1 where a dimension is dynamic */
  const char* const* dim_names; /* "" where a dimension has no name */
  rp_kind kind;
  int is_optional;
  rp_dtype key_dtype; /* of a map */
} rp_value_info;

/* `options` may be NULL. */
RP_API rp_status rp_model_load(const char* path, const rp_options* options, rp_model** model);
/* The bytes may be freed when the call returns. External data is looked up in `data_dir`, which may
 * be NULL if there is none. */
RP_API rp_status rp_model_load_memory(const void* bytes, size_t size, const char* data_dir,
                                      const rp_options* options, rp_model** model);
/* Runners keep their model alive, so the order of releases is free. */
RP_API void rp_model_release(rp_model* model);

/* "cpu" or "cuda:N", and the card's or processor's own name. */
RP_API const char* rp_model_device(const rp_model* model);
RP_API const char* rp_model_device_name(const rp_model* model);

/* The calls that take an index or a key return NULL when there is no such entry. */
RP_API size_t rp_model_input_count(const rp_model* model);
RP_API const rp_value_info* rp_model_input(const rp_model* model, size_t index);
RP_API size_t rp_model_output_count(const rp_model* model);
RP_API const rp_value_info* rp_model_output(const rp_model* model, size_t index);
/* Initializers that the file also lists as inputs. A request may give one, by name. */
RP_API size_t rp_model_overridable_count(const rp_model* model);
RP_API const rp_value_info* rp_model_overridable(const rp_model* model, size_t index);
RP_API size_t rp_model_metadata_count(const rp_model* model);
RP_API const char* rp_model_metadata_key(const rp_model* model, size_t index);
RP_API const char* rp_model_metadata(const rp_model* model, const char* key);
/* One of the file's own fields: producer_name, producer_version, domain, model_version, doc_string,
 * graph_name or graph_doc_string. */
RP_API const char* rp_model_property(const rp_model* model, const char* key);
/* The lengths of those two values, which may hold zero bytes; 0 when there is no such entry. A name
 * or a key never holds one: such a file is refused. */
RP_API size_t rp_model_metadata_size(const rp_model* model, const char* key);
RP_API size_t rp_model_property_size(const rp_model* model, const char* key);

typedef enum rp_counter {
  RP_COUNTER_REPLAYS = 0,      /* requests launched */
  RP_COUNTER_GRAPH_BUILDS = 1, /* plans turned into something to replay */
  RP_COUNTER_LOWERINGS = 2,    /* times that the file was lowered and fused */
  RP_COUNTER_COMPILATIONS = 3, /* kernels that NVRTC compiled; cache hits do not count */
  RP_COUNTER_ALLOCATIONS = 4,  /* times that weights, an arena or a staging buffer took memory */
  RP_COUNTER_WEIGHT_BYTES = 5, /* held on the device for constants */
  RP_COUNTER_ARENA_BYTES = 6,  /* held on the device by the runners */
  RP_COUNTER_DEVICE_BYTES = 7, /* growth of the GPU's used memory since the context was made */
  RP_COUNTER_POOL_BYTES = 8    /* in use from the model's pool, which is what memory_limit bounds */
} rp_counter;

/* Summed over the model and all its runners. */
RP_API uint64_t rp_model_counter(const rp_model* model, rp_counter counter);

/* Memory on the model's device, for programs with no CUDA code of their own. Free it before the
 * model is released. A copy blocks until it is done. */
RP_API rp_status rp_memory_allocate(rp_model* model, size_t bytes, void** data);
RP_API void rp_memory_free(rp_model* model, void* data);
RP_API rp_status rp_memory_copy(rp_model* model, void* to, rp_memory to_memory, const void* from,
                                rp_memory from_memory, size_t bytes);

/* ---- Runners ---- */

typedef struct rp_runner rp_runner;

RP_API rp_status rp_runner_create(rp_model* model, rp_runner** runner);
/* Waits for a request in flight. */
RP_API void rp_runner_release(rp_runner* runner);

/* In the next two calls an input's data may be NULL, unless its values decide a shape. Where a size
 * depends on data, they run the model as far as it takes to know it (docs/control-flow.md). */

/* Builds the fastest graph for these shapes now, so that no request waits for it. */
RP_API rp_status rp_runner_prepare(rp_runner* runner, const rp_tensor* inputs, size_t input_count);
/* Sets each output's name, dtype, rank, shape and bytes. */
RP_API rp_status rp_runner_output_shapes(rp_runner* runner, const rp_tensor* inputs,
                                         size_t input_count, rp_tensor* outputs,
                                         size_t output_count);

/* Runs a request on the runner's own stream and waits. Device inputs must be complete. */
RP_API rp_status rp_runner_run(rp_runner* runner, const rp_tensor* inputs, size_t input_count,
                               rp_tensor* outputs, size_t output_count);

/* Starts a request on `stream`, a cudaStream_t, or on the runner's own if that is NULL (pass
 * cudaStreamLegacy for the default stream). Device outputs are ready in stream order; host outputs
 * when poll or wait reports the end. The buffers must live until then, and a runner takes its next
 * request only after that report. An input whose values decide a shape is read during the call, so
 * it must be complete by then. Where a size depends on data, the call waits until that is known. */
RP_API rp_status rp_runner_submit(rp_runner* runner, const rp_tensor* inputs, size_t input_count,
                                  rp_tensor* outputs, size_t output_count, void* stream);
/* RP_PENDING, or the request's final status. */
RP_API rp_status rp_runner_poll(rp_runner* runner);
RP_API rp_status rp_runner_wait(rp_runner* runner);
/* From any thread or signal handler: the call in progress, or the request in flight, ends with
 * RP_CANCELLED and undefined outputs. Lowering and compiling stop soon. The CPU device stops at its
 * next launch; a GPU cuts its loops short, and finishes its other launches. */
RP_API void rp_runner_cancel(rp_runner* runner);
/* Likewise, and so does every later request, until this is called with 0. It is for a thread that
 * cannot know whether the request has begun. */
RP_API void rp_runner_set_cancelled(rp_runner* runner, int is_cancelled);

/* ---- Looking inside: each returns JSON, described in docs/c-api.md ---- */

/* What a file holds, and which of its nodes are unsupported. */
RP_API rp_status rp_inspect(const char* path, char** json);
RP_API rp_status rp_inspect_memory(const void* bytes, size_t size, const char* data_dir,
                                   char** json);
/* The files that it names as its external data, which need not be there yet. */
RP_API rp_status rp_external_files(const char* path, char** json);
/* The launches for these inputs. `target` is NULL for the model's device, or "cpu", or an
 * architecture such as "sm_90", which needs no GPU. With `compile` set, NVRTC compiles the plan's
 * kernels into the cache. */
RP_API rp_status rp_model_plan(rp_model* model, const rp_tensor* inputs, size_t input_count,
                               const char* target, int compile, char** json);
/* The plan, with the time that each launch adds to a request. */
RP_API rp_status rp_runner_profile(rp_runner* runner, const rp_tensor* inputs, size_t input_count,
                                   char** json);
/* Checks and times the `most_candidates` likeliest kernels (0 for the default) for each problem of
 * these inputs, which need data. The winners go into the cache, and this runner uses them at once.
 */
RP_API rp_status rp_runner_tune(rp_runner* runner, const rp_tensor* inputs, size_t input_count,
                                size_t most_candidates, char** json);

#ifdef __cplusplus
}
#endif

#endif /* REPRISE_REPRISE_H */
