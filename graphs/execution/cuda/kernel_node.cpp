#include "graphs/execution/cuda/kernel_node.h"

#include <algorithm>

#include "runtime/support/error.h"

namespace reprise::cuda {
namespace {

TensorMapLayout layout_of(const TensorMap& map) {
  TensorMapLayout layout{.dtype = map.dtype,
                         .sizes = Dims(map.sizes.size()),
                         .strides = Dims(map.sizes.size(), 1),
                         .box = map.box,
                         .steps = Dims(map.sizes.size(), 1),
                         .swizzle_bytes = map.box[0] * size_of(map.dtype),
                         .l2_promotion_bytes = 128,
                         .rounds_to_tf32 = map.rounds_to_tf32};
  if (const auto& reach = map.im2col) {
    std::ranges::copy(reach->steps, layout.steps.begin() + 1);
    layout.im2col = {
        {reach->lower[0], reach->lower[1]}, {reach->upper[0], reach->upper[1]}, reach->pixels};
  }
  return layout;
}

/// Returns whether it changed.
template <class T>
bool assign(T& place, const std::type_identity_t<T>& value) {
  return std::exchange(place, value) != value;
}

}  // namespace

CUDA_KERNEL_NODE_PARAMS launch_parameters(CUfunction function, const std::array<int64_t, 3>& grid,
                                          int64_t threads, int64_t shared_bytes,
                                          std::span<void*> arguments) {
  return {.func = function,
          .gridDimX = static_cast<unsigned>(grid[0]),
          .gridDimY = static_cast<unsigned>(grid[1]),
          .gridDimZ = static_cast<unsigned>(grid[2]),
          .blockDimX = static_cast<unsigned>(threads),
          .blockDimY = 1,
          .blockDimZ = 1,
          .sharedMemBytes = static_cast<unsigned>(shared_bytes),
          .kernelParams = arguments.data()};
}

KernelParameters::KernelParameters(const KernelLaunch& launch, CUfunction function,
                                   const Locator& locate, Condition condition)
    : launch_(launch),
      condition_(condition),
      words_(launch.words.size()),
      maps_(launch.tensor_maps.size()) {
  for (const TensorMap& map : launch.tensor_maps) layouts_.push_back(layout_of(map));
  pointers_.push_back(words_.data());
  for (CUtensorMap& map : maps_) pointers_.push_back(&map);
  parameters_ = launch_parameters(function, {}, launch.threads, launch.shared_bytes, pointers_);
  update(locate);
}

bool KernelParameters::update(const Locator& locate) {
  const std::array<int64_t, 3> grid = launch_.grid_at(locate.symbols());
  require(grid[0] <= INT32_MAX, Status::kUnsupported, "a kernel would need {} blocks", grid[0]);
  bool changed = assign(parameters_.gridDimX, grid[0]);
  changed |= assign(parameters_.gridDimY, grid[1]);
  changed |= assign(parameters_.gridDimZ, grid[2]);
  changed |= assign(parameters_.sharedMemBytes, launch_.shared_bytes_at(grid));
  for (size_t index = 0; index < words_.size(); ++index) {
    const auto* address = std::get_if<Address>(&launch_.words[index]);
    const bool is_condition = address != nullptr && address->buffer == Address::kCondition;
    changed |=
        assign(words_[index], is_condition ? condition_ : locate.value_of(launch_.words[index]));
  }
  for (size_t index = 0; index < maps_.size(); ++index) changed |= update_map(index, locate);
  return changed;
}

bool KernelParameters::update_map(size_t index, const Locator& locate) {
  const TensorMap& map = launch_.tensor_maps[index];
  TensorMapLayout& layout = layouts_[index];
  bool changed = assign(layout.address, as_pointer(locate(map.address)));
  for (size_t axis = 0; axis < map.sizes.size(); ++axis) {
    changed |= assign(layout.sizes[axis], map.sizes[axis].evaluate(locate.symbols()));
    if (axis > 0)
      changed |= assign(layout.strides[axis], map.strides[axis - 1].evaluate(locate.symbols()));
  }
  try {
    if (changed) encode_tensor_map(layout, &maps_[index]);
  } catch (...) {
    layout.address = nullptr;
    throw;
  }
  return changed;
}

KernelNode kernel_node(const KernelLaunch& launch, const KernelParameters& parameters,
                       const Target& target) {
  // Kernels share a multiprocessor only if they agree on how to divide its L1 cache. A small one
  // gains more from overlapping its neighbours than from the cache.
  const bool is_small =
      parameters.get()->gridDimX * launch.threads <= int64_t{target.multiprocessors} * 1024;
  return {.launch = *parameters.get(),
          .cluster = {static_cast<unsigned>(launch.cluster), 1, 1},
          .uses_pdl = target.has_pdl,
          .prefers_shared_memory = target.has_pdl && (launch.shared_bytes > 0 || is_small)};
}

}  // namespace reprise::cuda
