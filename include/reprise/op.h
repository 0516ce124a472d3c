/* One operator at a time, on arrays. */
#ifndef REPRISE_OP_H
#define REPRISE_OP_H

#include "reprise/tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

/* An operator with its attributes. It keeps what it has compiled for each set of shapes. Used by
 * one thread at a time. */
typedef struct rp_op rp_op;

/* `name` is that of an ONNX operator at the newest opset, such as MatMul or RMSNormalization, with
 * any other domain in front: com.microsoft.Gelu. */
RP_API rp_status rp_op_create(const char* name, rp_op** op);
RP_API void rp_op_release(rp_op* op);

RP_API rp_status rp_op_set_int(rp_op* op, const char* attribute, int64_t value);
RP_API rp_status rp_op_set_float(rp_op* op, const char* attribute, double value);
RP_API rp_status rp_op_set_string(rp_op* op, const char* attribute, const char* value);
RP_API rp_status rp_op_set_ints(rp_op* op, const char* attribute, const int64_t* values,
                                size_t count);
RP_API rp_status rp_op_set_floats(rp_op* op, const char* attribute, const double* values,
                                  size_t count);
/* Gives the input `index` as a list of int64, for one that decides a shape, such as ReduceSum's
 * axes. Its entry among the inputs of a call is then NULL, or left off the end. */
RP_API rp_status rp_op_set_input_ints(rp_op* op, size_t index, const int64_t* values, size_t count);

/* The arrays' device is the dispatch key, so they must all be on one. An input is NULL where an
 * optional one is left out. An output that is NULL is allocated from the device's pool, and the
 * caller releases it.
 *
 * A bad index is reported by this call if it blocks, and else by rp_op_check. */
RP_API rp_status rp_op_call(rp_op* op, rp_array* const* inputs, size_t input_count,
                            rp_array** outputs, size_t output_count, rp_stream* stream);
/* As rp_binding_check, for all its calls. */
RP_API rp_status rp_op_check(rp_op* op);

#ifdef __cplusplus
}
#endif

#endif /* REPRISE_OP_H */
