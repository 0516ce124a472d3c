/* Operators that the program defines, for the ONNX files that it loads. */
#ifndef REPRISE_CUSTOM_OP_H
#define REPRISE_CUSTOM_OP_H

#include "reprise/tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

/* One node of a model. It and its arrays are valid only during the function that is given it. */
typedef struct rp_custom_call rp_custom_call;

/* Any status but RP_OK fails the request, with the text of rp_custom_call_fail or else that of the
 * thread's last error. It may be called from any thread. */
typedef rp_status (*rp_custom_function)(rp_custom_call* call, void* user);

typedef struct rp_custom_op {
  size_t struct_size; /* sizeof(rp_custom_op), so that it can grow */
  const char* domain;
  const char* name;
  /* Adds the outputs. The inputs have no data yet. */
  rp_custom_function shape;
  /* Puts the work on the call's stream, which is being captured. So it runs once for each graph,
   * not for each request. May be NULL. */
  rp_custom_function cuda;
  /* Computes the outputs. May be NULL. */
  rp_custom_function cpu;
  void* user;
} rp_custom_op;

/* For the life of the process. Register an operator before loading a file that uses it. */
RP_API rp_status rp_custom_op_register(const rp_custom_op* op);

/* The arrays are dense, and aligned to 16 bytes. NULL if there is no such entry. */
RP_API size_t rp_custom_call_input_count(const rp_custom_call* call);
RP_API rp_array* rp_custom_call_input(const rp_custom_call* call, size_t index);
RP_API size_t rp_custom_call_output_count(const rp_custom_call* call);
RP_API rp_array* rp_custom_call_output(const rp_custom_call* call, size_t index);
/* NULL except in the `cuda` function. It may belong to a green context: see docs/toolkit.md. */
RP_API rp_stream* rp_custom_call_stream(const rp_custom_call* call);

/* The node's attributes. A single number is a list of one. NULL if the node has no such attribute,
 * or has one of another type. `count` may be NULL. */
RP_API const int64_t* rp_custom_call_ints(const rp_custom_call* call, const char* attribute,
                                          size_t* count);
RP_API const double* rp_custom_call_floats(const rp_custom_call* call, const char* attribute,
                                           size_t* count);
RP_API const char* rp_custom_call_string(const rp_custom_call* call, const char* attribute);

/* For the `shape` function. */
RP_API rp_status rp_custom_call_add_output(rp_custom_call* call, rp_dtype dtype, size_t rank,
                                           const int64_t* shape);
/* Returns RP_BAD_REQUEST, for the function to return. */
RP_API rp_status rp_custom_call_fail(rp_custom_call* call, const char* message);

#ifdef __cplusplus
}
#endif

#endif /* REPRISE_CUSTOM_OP_H */
