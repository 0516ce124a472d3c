/* Memory pools. rp_array_empty in reprise/tensor.h allocates from one. */
#ifndef REPRISE_POOL_H
#define REPRISE_POOL_H

#include "reprise/device.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Its arrays keep it alive. Thread-safe. */
typedef struct rp_pool rp_pool;

typedef enum rp_memory_kind {
  RP_MEMORY_KIND_DEVICE = 0, /* a GPU's own; for the CPU device, ordinary host memory */
  RP_MEMORY_KIND_PINNED = 1, /* host memory that a GPU reaches, and copies at full speed */
  RP_MEMORY_KIND_MANAGED = 2 /* moves between the host and a GPU as each touches it */
} rp_memory_kind;

/* Zeros give the defaults. */
typedef struct rp_pool_options {
  size_t struct_size; /* sizeof(rp_pool_options), so that it can grow */
  rp_memory_kind kind;
  /* The most bytes in use at once. 0 is no limit, except that a managed pool never goes beyond what
   * the GPU had free when the pool was made. */
  uint64_t limit;
  /* Where pinned memory lies, and where managed memory prefers to. Without it, pinned memory lies
   * on the node nearest to the GPU, and managed memory prefers the GPU. */
  int has_numa_node;
  int numa_node;
} rp_pool_options;

/* `options` may be NULL. Pinned and managed pools need a GPU as their device. A pool keeps the
 * memory that is given back to it, until it is trimmed. */
RP_API rp_status rp_pool_create(rp_device* device, const rp_pool_options* options, rp_pool** pool);
RP_API void rp_pool_release(rp_pool* pool);
/* A pool with no limit, which lasts as long as the process. Releasing it does nothing. NULL on a
 * failure. */
RP_API rp_pool* rp_device_pool(rp_device* device);

/* Gives unused memory back to the system, until at most `keep_bytes` are reserved. Memory that a
 * stream has yet to free stays. */
RP_API rp_status rp_pool_trim(rp_pool* pool, uint64_t keep_bytes);

typedef enum rp_pool_statistic {
  RP_POOL_USED_BYTES = 0,
  RP_POOL_PEAK_USED_BYTES = 1,
  RP_POOL_RESERVED_BYTES = 2, /* taken from the system, in use or not */
  RP_POOL_ALLOCATIONS = 3,    /* since it was made */
  RP_POOL_LIMIT_BYTES = 4     /* 0 if there is none */
} rp_pool_statistic;

RP_API rp_status rp_pool_get(const rp_pool* pool, rp_pool_statistic statistic, uint64_t* value);

/* A model that is loaded with these options runs on the pool's device. Its weights, arenas and
 * staging buffers count towards the pool's limit and statistics. The pool must be of the kind
 * RP_MEMORY_KIND_DEVICE. */
RP_API rp_status rp_options_set_pool(rp_options* options, rp_pool* pool);

#ifdef __cplusplus
}
#endif

#endif /* REPRISE_POOL_H */
