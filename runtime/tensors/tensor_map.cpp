#include "runtime/tensors/tensor_map.h"

#include <algorithm>

#include "runtime/support/error.h"

namespace reprise {
namespace {

constexpr int64_t kAlignment = 16;

template <class... Args>
void rule(bool holds, std::string_view pattern, const Args&... arguments) {
  if (!holds) fail(Status::kInvalidArgument, "a tensor map {}", text(pattern, arguments...));
}

bool within(int64_t value, int64_t least, int64_t most) { return value >= least && value <= most; }

void check_window(const TensorMapLayout& map) {
  const size_t rank = map.sizes.size();
  const int64_t reach = rank == 3 ? 32768 : rank == 4 ? 128 : 16;
  rule(within(map.im2col->pixels, 1, 1024), "takes 1 to 1024 pixels at a time, not {}",
       map.im2col->pixels);
  for (size_t axis = 0; axis < rank - 2; ++axis) {
    const int64_t lower = map.im2col->lower[axis];
    const int64_t upper = map.im2col->upper[axis];
    rule(within(lower, -reach, reach - 1) && within(upper, -reach, reach - 1),
         "of rank {} needs corners from {} to {}, but axis {} has {} and {}", rank, -reach,
         reach - 1, rank - 2 - axis, lower, upper);
    rule(map.sizes[axis + 1] + upper > lower,
         "needs a position for its window, but the corners {} and {} leave none on axis {}", lower,
         upper, rank - 2 - axis);
  }
}

}  // namespace

int64_t TensorMapLayout::stride_bytes(size_t axis) const {
  const int64_t bytes = strides[axis] * size_of(dtype);
  return sizes[axis] == 1 && (bytes <= 0 || bytes % kAlignment != 0) ? kAlignment : bytes;
}

void TensorMapLayout::check() const {
  const auto rank = std::ssize(sizes);
  const int64_t least_rank = im2col ? 3 : 1;
  rule(within(rank, least_rank, 5), "needs {} to 5 axes, not {}", least_rank, rank);
  rule(reinterpret_cast<uintptr_t>(address) % kAlignment == 0,
       "needs its first element on a multiple of 16 bytes, but it lies {} bytes past one",
       reinterpret_cast<uintptr_t>(address) % kAlignment);
  rule(sizes[0] == 1 || strides[0] == 1,
       "needs the last axis to be contiguous, but its stride is {}", strides[0]);
  for (int64_t axis = 0; axis < rank; ++axis) {
    const int64_t named = rank - 1 - axis;
    rule(within(sizes[axis], 1, int64_t{1} << 32),
         "needs 1 to 2^32 elements on each axis, but axis {} has {}", named, sizes[axis]);
    rule(axis == 0 || (within(stride_bytes(axis), 1, (int64_t{1} << 40) - 1) &&
                       stride_bytes(axis) % kAlignment == 0),
         "needs strides that are positive multiples of 16 bytes below 2^40, but that of axis {} is "
         "{} bytes",
         named, strides[axis] * size_of(dtype));
    rule(within(steps[axis], 1, axis == 0 ? 1 : 8),
         "needs steps from 1 to 8, and 1 on the last axis, but axis {} has {}", named, steps[axis]);
    if (axis < std::ssize(box)) {
      rule(within(box[axis], 1, 256),
           "needs a tile of 1 to 256 elements on each axis, but axis {} has {}", named, box[axis]);
    }
  }
  const int64_t row_bytes = box[0] * size_of(dtype);
  rule(row_bytes % kAlignment == 0,
       "needs a tile whose rows are a multiple of 16 bytes, but {} elements of {} are {}", box[0],
       dtype, row_bytes);
  rule(std::ranges::count(Dims{0, 32, 64, 128}, swizzle_bytes) > 0,
       "swizzles 32, 64 or 128 bytes, not {}", swizzle_bytes);
  rule(swizzle_bytes == 0 || row_bytes <= swizzle_bytes,
       "that swizzles {} bytes needs rows no longer than that, but the tile's are {} bytes",
       swizzle_bytes, row_bytes);
  rule(std::ranges::count(Dims{0, 64, 128, 256}, l2_promotion_bytes) > 0,
       "promotes 64, 128 or 256 bytes to the L2 cache, not {}", l2_promotion_bytes);
  rule(!fills_with_nan || (is_float(dtype) && size_of(dtype) > 1),
       "can fill only floats of 16 bits or more with NaN, not {}", dtype);
  if (im2col) check_window(*this);
}

}  // namespace reprise
