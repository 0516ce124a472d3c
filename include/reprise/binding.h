/* A model that is prepared for particular arrays, to be one step of a stream or of a graph. */
#ifndef REPRISE_BINDING_H
#define REPRISE_BINDING_H

#include "reprise/tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

/* It has an arena of its own, so its runs must not overlap each other. Used by one thread at a
 * time. */
typedef struct rp_binding rp_binding;

/* Compiles, uploads and allocates all that the model needs for these arrays, which must be dense,
 * aligned to 16 bytes and on the model's device. They are in the model's order. `outputs`, or any
 * entry of it, may be NULL to have that output allocated. A model whose shapes depend on the values
 * in its tensors is refused. */
RP_API rp_status rp_binding_create(rp_model* model, rp_array* const* inputs, size_t input_count,
                                   rp_array* const* outputs, size_t output_count,
                                   rp_binding** binding);
RP_API void rp_binding_release(rp_binding* binding);

/* Valid as long as the binding, unless it is retained. NULL if there is no such output. */
RP_API rp_array* rp_binding_output(const rp_binding* binding, size_t index);

/* Runs the model on what the inputs hold when `stream` gets there. If the stream is being captured,
 * by Reprise or by anyone else, the model's nodes go into that graph. */
RP_API rp_status rp_binding_enqueue(rp_binding* binding, rp_stream* stream);
/* RP_BAD_REQUEST if a run since the last check met a bad index or divided an integer by zero. Call
 * it when those runs have ended. */
RP_API rp_status rp_binding_check(rp_binding* binding);

#ifdef __cplusplus
}
#endif

#endif /* REPRISE_BINDING_H */
