/* Checks a model's results with no other runtime. docs/verify.md is the guide. */
#ifndef REPRISE_VERIFY_H
#define REPRISE_VERIFY_H

#include "reprise/reprise.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Runs one request with the model's options, and again unfused on the CPU in float32, and compares
 * the outputs. `bound` is on each one's relative L2 error; a negative one follows the model's
 * precision. A difference is not an error: `json` reports it. Free that with rp_text_free.
 *
 * Each run loads a copy of the model, so the device must have room for one more. */
RP_API rp_status rp_model_verify(rp_model* model, const rp_tensor* inputs, size_t input_count,
                                 double bound, char** json);

#ifdef __cplusplus
}
#endif

#endif /* REPRISE_VERIFY_H */
