/* For servers, which would like to run several requests as one. docs/serving.md is the guide. */
#ifndef REPRISE_BATCHING_H
#define REPRISE_BATCHING_H

#include "reprise/reprise.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A row is one index along the first axis of every input and output. This sets `obstacle` to NULL
 * if the op list shows that each row of the outputs follows from the same row of the inputs alone,
 * for any 1 to `most_rows` rows that are shaped like those of `inputs`. Requests may then be
 * stacked, and their outputs cut apart. Otherwise `obstacle` says why not; free it with
 * rp_text_free.
 *
 * The inputs need no data. Each call lowers the model, so keep the answer. */
RP_API rp_status rp_model_batching_obstacle(rp_model* model, const rp_tensor* inputs,
                                            size_t input_count, int64_t most_rows, char** obstacle);

#ifdef __cplusplus
}
#endif

#endif /* REPRISE_BATCHING_H */
