#include "reprise/tensor_map.h"

#include "api/arrays.h"
#include "runtime/tensors/tensor_map.h"

using namespace reprise;
using api::given;
using api::guarded;

namespace {

Dims innermost_first(const int64_t* values, size_t count, const char* name) {
  const std::span<const int64_t> list = api::list_of(values, count, name);
  return {list.rbegin(), list.rend()};
}

TensorMapLayout layout_of(const Array& x, const rp_tensor_map_options* options) {
  const auto asked = options != nullptr ? api::sized(options, "options") : rp_tensor_map_options();
  const size_t rank = x.shape.size();
  return {
      .address = x.data,
      .dtype = x.dtype,
      .sizes = {x.shape.rbegin(), x.shape.rend()},
      .strides = {x.strides.rbegin(), x.strides.rend()},
      .steps = asked.steps != nullptr ? innermost_first(asked.steps, rank, "steps") : Dims(rank, 1),
      .swizzle_bytes = asked.swizzle_bytes,
      .l2_promotion_bytes = asked.l2_promotion_bytes,
      .fills_with_nan = asked.fills_with_nan != 0};
}

void finish(const Array& x, const TensorMapLayout& layout, rp_tensor_map* map) {
  layout.check();
  if (map == nullptr) return;
  // Every card with PDL has TMA, and no other does.
  require(x.device().spec.has_tma, Status::kUnsupported,
          "a tensor map needs an array on a GPU of sm_90 or later, not on {}", x.device());
  encode_tensor_map(x.device(), layout, map);
}

}  // namespace

rp_status rp_tensor_map_tiled(const rp_array* array, const int64_t* box,
                              const rp_tensor_map_options* options, rp_tensor_map* map) {
  return guarded([&] {
    const Array& x = given(array, "array").array;
    TensorMapLayout layout = layout_of(x, options);
    layout.box = innermost_first(box, x.shape.size(), "box");
    finish(x, layout, map);
  });
}

rp_status rp_tensor_map_im2col(const rp_array* array, const int64_t* lower, const int64_t* upper,
                               int64_t channels, int64_t pixels,
                               const rp_tensor_map_options* options, rp_tensor_map* map) {
  return guarded([&] {
    const Array& x = given(array, "array").array;
    const size_t spatial = std::max(x.rank() - 2, 0);
    TensorMapLayout layout = layout_of(x, options);
    layout.box = {channels};
    layout.im2col = {innermost_first(lower, spatial, "lower"),
                     innermost_first(upper, spatial, "upper"), pixels};
    finish(x, layout, map);
  });
}
