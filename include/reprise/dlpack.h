/* Arrays to and from other libraries with no copy, through DLPack 1.x. Its own dlpack.h is needed
 * only to look inside the struct. */
#ifndef REPRISE_DLPACK_H
#define REPRISE_DLPACK_H

#include "reprise/tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

struct DLManagedTensorVersioned;

/* Takes `tensor` over, even if it fails. Its data must be ready for the streams that will use it.
 * Elements of under 8 bits must be padded to a byte. */
RP_API rp_status rp_array_from_dlpack(struct DLManagedTensorVersioned* tensor, rp_array** array);
/* The result holds a reference until its deleter is called, which any thread may do. It is ready in
 * the order of `consumer`, as after rp_array_use_on, or on return if that is NULL. */
RP_API rp_status rp_array_to_dlpack(rp_array* array, rp_stream* consumer,
                                    struct DLManagedTensorVersioned** tensor);

#ifdef __cplusplus
}
#endif

#endif /* REPRISE_DLPACK_H */
