/* Tensor maps, through which a kernel on sm_90 or later has the TMA unit move tiles. */
#ifndef REPRISE_TENSOR_MAP_H
#define REPRISE_TENSOR_MAP_H

#include "reprise/tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A CUtensorMap. Pass it by value to a `const __grid_constant__` parameter aligned to 64 bytes. It
 * holds the array's address, and does not keep the array alive. */
typedef struct rp_tensor_map {
  uint64_t opaque[16];
} rp_tensor_map;

/* Axes are in the array's order, outermost first. A kernel gives its coordinates innermost first.
 * Zeros give the defaults. */
typedef struct rp_tensor_map_options {
  size_t struct_size;          /* sizeof(rp_tensor_map_options), so that it can grow */
  uint32_t swizzle_bytes;      /* 0, 32, 64 or 128 */
  uint32_t l2_promotion_bytes; /* 0, 64, 128 or 256 */
  int fills_with_nan;          /* outside the array, in place of zeros */
  const int64_t* steps;        /* for each axis, from 1 to 8; NULL for ones */
} rp_tensor_map_options;

/* In both calls `options` may be NULL. So may `map`, to check the rules alone, which needs no GPU.
 */

/* `box` has the tile's size along each axis. */
RP_API rp_status rp_tensor_map_tiled(const rp_array* array, const int64_t* box,
                                     const rp_tensor_map_options* options, rp_tensor_map* map);
/* For an array [N, spatial..., C]. A tile is `channels` channels at each of `pixels` positions of a
 * window. For each spatial axis, `lower` moves the first position and `upper` the last: a 3 x 3
 * window with a padding of 1 has -1 for both. */
RP_API rp_status rp_tensor_map_im2col(const rp_array* array, const int64_t* lower,
                                      const int64_t* upper, int64_t channels, int64_t pixels,
                                      const rp_tensor_map_options* options, rp_tensor_map* map);

#ifdef __cplusplus
}
#endif

#endif /* REPRISE_TENSOR_MAP_H */
