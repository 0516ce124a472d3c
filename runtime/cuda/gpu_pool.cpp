#include <algorithm>
#include <filesystem>

#include "runtime/cuda/gpu_stream.h"
#include "runtime/support/error.h"

namespace reprise::cuda {
namespace {

constexpr Status kInvalid = Status::kInvalidArgument;

std::byte* checked_allocation(CUresult result, CUdeviceptr address, uint64_t bytes) {
  if (result != CUDA_SUCCESS) check(result, text("allocating {} bytes", bytes).c_str());
  return static_cast<std::byte*>(as_pointer(address));
}

/// Takes exactly what it is asked for. The driver's own pools reserve 32 MiB at a time.
class DirectPool final : public Pool {
 public:
  using Pool::Pool;

 private:
  std::byte* take(uint64_t bytes, reprise::Stream* /*stream*/) override {
    const OnGpu current(device);
    CUdeviceptr address = 0;
    const CUresult result = RP_DRIVER(cuMemAlloc)(&address, bytes);
    return checked_allocation(result, address, bytes);
  }
  // This waits for the whole device.
  void give_back(std::byte* data, reprise::Stream* /*stream*/) noexcept override {
    const OnGpu current(device);
    RP_DRIVER(cuMemFree)(as_address(data));
  }
};

CUmemLocation location_for(const Device& gpu, const PoolOptions& options) {
  if (options.numa_node) return {CU_MEM_LOCATION_TYPE_HOST_NUMA, *options.numa_node};
  if (options.kind != MemoryKind::kPinned) return {CU_MEM_LOCATION_TYPE_DEVICE, gpu.ordinal};
  const auto nearest = static_cast<int>(gpu.property(Property::kNumaNode));
  return {CU_MEM_LOCATION_TYPE_HOST_NUMA, std::max(nearest, 0)};
}

/// One of the driver's stream-ordered pools.
class OrderedPool final : public Pool {
 public:
  OrderedPool(Device& gpu, const PoolOptions& options) : Pool(gpu, options) {
    const CUmemPoolProps properties{.allocType = options.kind == MemoryKind::kManaged
                                                     ? CU_MEM_ALLOCATION_TYPE_MANAGED
                                                     : CU_MEM_ALLOCATION_TYPE_PINNED,
                                    .location = location_for(gpu, options)};
    CUmemoryPool created = nullptr;
    const CUresult result = RP_DRIVER(cuMemPoolCreate)(&created, &properties);
    require(result != CUDA_ERROR_NOT_SUPPORTED, Status::kUnsupported,
            "{} has no pools of this kind on this system", gpu);
    check(result, "cuMemPoolCreate");
    pool_ = RP_OWN(driver(), created, cuMemPoolDestroy);
    cuuint64_t keep_all = UINT64_MAX;
    RP_CUDA(cuMemPoolSetAttribute, pool_, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &keep_all);
    if (options.kind == MemoryKind::kPinned) {
      const CUmemAccessDesc access{{CU_MEM_LOCATION_TYPE_DEVICE, gpu.ordinal},
                                   CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
      RP_CUDA(cuMemPoolSetAccess, pool_, &access, 1);
    }
  }

  ~OrderedPool() override {
    const OnGpu current(device);
    pool_ = {};
  }

  void trim(uint64_t keep_bytes) override {
    const OnGpu current(device);
    RP_CUDA(cuStreamSynchronize, own_stream_);
    RP_CUDA(cuMemPoolTrimTo, pool_, keep_bytes);
  }

 private:
  std::byte* take(uint64_t bytes, reprise::Stream* stream) override {
    const OnGpu current(device);
    CUdeviceptr address = 0;
    const CUresult result =
        RP_DRIVER(cuMemAllocFromPoolAsync)(&address, bytes, pool_, or_own(stream));
    if (stream == nullptr) RP_CUDA(cuStreamSynchronize, own_stream_);
    return checked_allocation(result, address, bytes);
  }

  void give_back(std::byte* data, reprise::Stream* stream) noexcept override {
    const OnGpu current(device);
    RP_DRIVER(cuMemFreeAsync)(as_address(data), or_own(stream));
  }

  std::optional<uint64_t> held_bytes() const override {
    const OnGpu current(device);
    cuuint64_t bytes = 0;
    RP_CUDA(cuMemPoolGetAttribute, pool_, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, &bytes);
    return bytes;
  }

  CUstream or_own(const reprise::Stream* stream) const {
    return stream != nullptr ? handle_of(*stream) : own_stream_;
  }

  Owned<CUmemoryPool> pool_;
  cuda::Stream own_stream_ = make_stream();  // it only allocates and frees
};

}  // namespace

std::shared_ptr<Pool> Gpu::make_pool(const PoolOptions& options) {
  if (!options.keeps_memory) return std::make_shared<DirectPool>(*this, options);
  if (const std::optional<int> node = options.numa_node) {
    require(options.kind != MemoryKind::kDevice, kInvalid,
            "a GPU's own memory has no NUMA node; pinned and managed memory do");
    require(*node == 0 || std::filesystem::exists(text("/sys/devices/system/node/node{}", *node)),
            kInvalid, "this machine has no NUMA node {}", *node);
  }
  PoolOptions checked = options;
  if (options.kind == MemoryKind::kManaged) {  // more than the card has free can hang it
    const uint64_t free = property(Property::kTotalBytes) - property(Property::kUsedBytes);
    checked.limit = std::clamp<uint64_t>(free, 1, options.limit != 0 ? options.limit : UINT64_MAX);
  }
  const OnGpu current(*this);
  return std::make_shared<OrderedPool>(*this, checked);
}

}  // namespace reprise::cuda
