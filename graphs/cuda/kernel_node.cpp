#include "graphs/cuda/kernel_node.h"

#include <algorithm>

#include "runtime/error.h"

namespace reprise::cuda {
namespace {

CUtensorMap encode(const TensorMap& map, CUdeviceptr address) {
  constexpr int64_t kElementBytes = 2;
  constexpr auto kType = CU_TENSOR_MAP_DATA_TYPE_UINT16;
  constexpr auto kPromotion = CU_TENSOR_MAP_L2_PROMOTION_L2_128B;
  const auto rank = static_cast<cuuint32_t>(map.sizes.size());
  std::array<cuuint64_t, 5> sizes{};
  std::array<cuuint64_t, 5> strides{};
  std::array<cuuint32_t, 5> box{};
  std::array<cuuint32_t, 5> steps{1, 1, 1, 1, 1};
  std::ranges::copy(map.sizes, sizes.begin());
  std::ranges::copy(map.box, box.begin());
  std::ranges::transform(map.strides, strides.begin(),
                         [](int64_t stride) { return stride * kElementBytes; });
  CUtensorMap encoded;
  if (const auto& reach = map.im2col) {
    std::ranges::copy(reach->steps, steps.begin() + 1);
    RP_CUDA(cuTensorMapEncodeIm2col, &encoded, kType, rank, as_pointer(address), sizes.data(),
            strides.data(), reach->lower.data(), reach->upper.data(), box[0], reach->pixels,
            steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B, kPromotion,
            CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  } else {
    RP_CUDA(cuTensorMapEncodeTiled, &encoded, kType, rank, as_pointer(address), sizes.data(),
            strides.data(), box.data(), steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
            CU_TENSOR_MAP_SWIZZLE_128B, kPromotion, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  }
  // Drivers up to 13.1 set a bit that is only safe for tensors of 128 KiB or more. CUTLASS clears
  // it too.
  static const bool sets_unsafe_bit = [] {
    int version = 0;
    RP_CUDA(cuDriverGetVersion, &version);
    return version <= 13010;
  }();
  cuuint64_t extent = sizes[0] * kElementBytes;
  for (size_t axis = 1; axis < rank; ++axis) extent += (sizes.at(axis) - 1) * strides.at(axis - 1);
  if (sets_unsafe_bit && extent < 128 << 10) encoded.opaque[1] &= ~(1ULL << 21);
  return encoded;
}

}  // namespace

KernelParameters::KernelParameters(const KernelLaunch& launch, CUfunction function,
                                   const Locator& locate)
    : launch_(launch),
      mapped_(launch.tensor_maps.size()),
      words_(launch.words.size()),
      maps_(mapped_.size()) {
  relocate(locate);
  pointers_.push_back(words_.data());
  for (CUtensorMap& map : maps_) pointers_.push_back(&map);
  require(launch.grid[0] <= INT32_MAX, Status::kUnsupported, "a kernel would need {} blocks",
          launch.grid[0]);
  parameters_.func = function;
  parameters_.gridDimX = launch.grid[0];
  parameters_.gridDimY = launch.grid[1];
  parameters_.gridDimZ = launch.grid[2];
  parameters_.blockDimX = launch.threads;
  parameters_.blockDimY = parameters_.blockDimZ = 1;
  parameters_.sharedMemBytes = launch.shared_bytes;
  parameters_.kernelParams = pointers_.data();
}

void KernelParameters::relocate(const Locator& locate) {
  for (size_t index = 0; index < words_.size(); ++index)
    words_[index] = value_of(launch_.words[index], locate);
  for (size_t index = 0; index < maps_.size(); ++index) {
    const CUdeviceptr address = locate(launch_.tensor_maps[index].address);
    if (address != mapped_[index]) maps_[index] = encode(launch_.tensor_maps[index], address);
    mapped_[index] = address;
  }
}

CUgraphNode add_kernel_node(CUgraph graph, const KernelLaunch& launch,
                            const KernelParameters& parameters, const Target& target) {
  CUgraphNode node = nullptr;
  RP_CUDA(cuGraphAddKernelNode, &node, graph, nullptr, 0, parameters.get());
  CUkernelNodeAttrValue value{};
  if (launch.cluster > 1) {
    value.clusterDim = {static_cast<unsigned>(launch.cluster), 1, 1};
    RP_CUDA(cuGraphKernelNodeSetAttribute, node, CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, &value);
  }
  // Kernels share a multiprocessor only if they agree on how to divide its L1 cache. A small one
  // gains more from overlapping its neighbours than from the cache.
  const bool is_small = launch.grid[0] * launch.threads <= int64_t{target.multiprocessors} * 1024;
  if (target.has_programmatic_edges() && (launch.shared_bytes > 0 || is_small)) {
    value.sharedMemCarveout = CU_SHAREDMEM_CARVEOUT_MAX_SHARED;
    RP_CUDA(cuGraphKernelNodeSetAttribute, node,
            CU_LAUNCH_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT, &value);
  }
  return node;
}

std::vector<int> buffers_of(const KernelLaunch& launch) {
  std::vector<int> buffers;
  for (const Word& word : launch.words) {
    if (const auto* address = std::get_if<Address>(&word);
        address != nullptr && address->buffer >= 0)
      buffers.push_back(address->buffer);
  }
  for (const TensorMap& map : launch.tensor_maps) buffers.push_back(map.address.buffer);
  return buffers;
}

}  // namespace reprise::cuda
