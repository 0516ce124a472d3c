#include "graphs/execution/cuda/kernel_node.h"

#include <algorithm>

#include "runtime/support/error.h"

namespace reprise::cuda {
namespace {

TensorMapLayout layout_of(const TensorMap& map) {
  TensorMapLayout layout{.dtype = map.dtype,
                         .sizes = map.sizes,
                         .strides = {1},
                         .box = map.box,
                         .steps = Dims(map.sizes.size(), 1),
                         .swizzle_bytes = 128,
                         .l2_promotion_bytes = 128,
                         .rounds_to_tf32 = map.rounds_to_tf32};
  layout.strides.insert(layout.strides.end(), map.strides.begin(), map.strides.end());
  if (const auto& reach = map.im2col) {
    std::ranges::copy(reach->steps, layout.steps.begin() + 1);
    layout.im2col = {
        {reach->lower[0], reach->lower[1]}, {reach->upper[0], reach->upper[1]}, reach->pixels};
  }
  return layout;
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
                                   const Locator& locate)
    : launch_(launch), words_(launch.words.size()), maps_(launch.tensor_maps.size()) {
  for (const TensorMap& map : launch.tensor_maps) layouts_.push_back(layout_of(map));
  for (size_t index = 0; index < words_.size(); ++index)
    words_[index] = value_of(launch.words[index], locate);
  relocate(locate);
  pointers_.push_back(words_.data());
  for (CUtensorMap& map : maps_) pointers_.push_back(&map);
  require(launch.grid[0] <= INT32_MAX, Status::kUnsupported, "a kernel would need {} blocks",
          launch.grid[0]);
  parameters_ =
      launch_parameters(function, launch.grid, launch.threads, launch.shared_bytes, pointers_);
}

void KernelParameters::relocate(const Locator& locate) {
  for (size_t index = 0; index < words_.size(); ++index) {
    const auto* address = std::get_if<Address>(&launch_.words[index]);
    if (address != nullptr && address->buffer >= 0) words_[index] = locate(*address);
  }
  for (size_t index = 0; index < maps_.size(); ++index) {
    void* address = as_pointer(locate(launch_.tensor_maps[index].address));
    if (address == layouts_[index].address) continue;
    layouts_[index].address = address;
    try {
      encode_tensor_map(layouts_[index], &maps_[index]);
    } catch (...) {
      layouts_[index].address = nullptr;
      throw;
    }
  }
}

KernelNode kernel_node(const KernelLaunch& launch, const KernelParameters& parameters,
                       const Target& target) {
  // Kernels share a multiprocessor only if they agree on how to divide its L1 cache. A small one
  // gains more from overlapping its neighbours than from the cache.
  const bool is_small = launch.grid[0] * launch.threads <= int64_t{target.multiprocessors} * 1024;
  return {.launch = *parameters.get(),
          .cluster = {static_cast<unsigned>(launch.cluster), 1, 1},
          .uses_pdl = target.has_pdl,
          .prefers_shared_memory = target.has_pdl && (launch.shared_bytes > 0 || is_small)};
}

}  // namespace reprise::cuda
