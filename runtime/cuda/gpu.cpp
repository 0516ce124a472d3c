#include "runtime/cuda/gpu.h"

#include <array>
#include <map>

#include "runtime/support/error.h"

namespace reprise {
namespace cuda {

Gpu::Gpu(int number) : context(number) {
  ordinal = number;
  label = text("cuda:{}", number);
  name = context.name();
  spec = arch_spec(static_cast<int>(property(Property::kArchitecture)));
  spec.multiprocessors = static_cast<int>(property(Property::kMultiprocessors));
}

int64_t Gpu::property(Property which) const {
  switch (which) {
    case Property::kArchitecture:
      return context.attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) * 10 +
             context.attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
    case Property::kMultiprocessors:
      return context.attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
    case Property::kL2Bytes: return context.attribute(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE);
    case Property::kSharedBytesPerBlock:
      return context.attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
    case Property::kThreadsPerBlock:
      return context.attribute(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK);
    case Property::kNumaNode: return context.attribute(CU_DEVICE_ATTRIBUTE_HOST_NUMA_ID);
    case Property::kTotalBytes:
    case Property::kUsedBytes: break;
  }
  const OnGpu current(*this);
  size_t free = 0;
  size_t total = 0;
  RP_CUDA(cuMemGetInfo, &free, &total);
  return static_cast<int64_t>(which == Property::kTotalBytes ? total : total - free);
}

std::optional<MemoryKind> Gpu::memory_kind(const void* address) const {
  const OnGpu current(*this);
  CUdeviceptr reached = 0;
  unsigned type = 0;
  unsigned is_managed = 0;
  std::array asked{CU_POINTER_ATTRIBUTE_DEVICE_POINTER, CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                   CU_POINTER_ATTRIBUTE_IS_MANAGED};
  std::array<void*, 3> answers{&reached, &type, &is_managed};
  RP_CUDA(cuPointerGetAttributes, asked.size(), asked.data(), answers.data(), as_address(address));
  if (reached == 0 || type == 0) return std::nullopt;
  if (is_managed != 0) return MemoryKind::kManaged;
  return type == CU_MEMORYTYPE_HOST ? MemoryKind::kPinned : MemoryKind::kDevice;
}

// On the thread's own stream, so that it disturbs no capture and waits for no other thread's work.
void Gpu::copy(void* to, const void* from, size_t bytes) const {
  const OnGpu current(*this);
  RP_CUDA(cuMemcpyAsync, as_address(to), as_address(from), bytes, CU_STREAM_PER_THREAD);
  RP_CUDA(cuStreamSynchronize, CU_STREAM_PER_THREAD);
}

void require_gpu(const Device& device, std::string_view what) {
  require(!device.is_cpu(), Status::kInvalidArgument, "{} needs a GPU, not the device cpu", what);
}

}  // namespace cuda

Device& Device::gpu(int ordinal) {
  static std::mutex mutex;
  static auto& opened = *new std::map<int, cuda::Gpu>;
  require(ordinal >= 0, Status::kInvalidArgument, "a GPU cannot have the number {}", ordinal);
  const std::scoped_lock lock(mutex);
  return opened.try_emplace(ordinal, ordinal).first->second;
}

int Device::gpu_count() {
  int count = 0;
  try {
    RP_CUDA(cuInit, 0);
    RP_CUDA(cuDeviceGetCount, &count);
  } catch (const Error&) {
    return 0;
  }
  return count;
}

}  // namespace reprise
