#include "provider/gpu_memory.h"

#include <bit>

namespace reprise::provider {
namespace {

constexpr size_t kMostIdleBytes = 1 << 20, kMostIdleArrays = 32;

Handle<rp_stream> wrap(rp_device* device, void* stream) {
  void* const legacy = reinterpret_cast<void*>(1);  // NOLINT(performance-no-int-to-ptr)
  return make<rp_stream>(rp_stream_wrap, device, stream != nullptr ? stream : legacy);
}

void* native(OrtSyncStream* stream) {
  return stream != nullptr ? Ort::GetApi().SyncStream_GetHandle(stream) : nullptr;
}

bool is_on_host(const OrtMemoryDevice* memory) {
  const OrtEpApi& api = Ort::GetEpApi();
  return api.MemoryDevice_GetDeviceType(memory) == OrtMemoryInfoDeviceType_CPU ||
         api.MemoryDevice_GetMemoryType(memory) == OrtDeviceMemoryType_HOST_ACCESSIBLE;
}

bool is_on_gpu(const OrtMemoryDevice* memory) {
  const OrtEpApi& api = Ort::GetEpApi();
  return !is_on_host(memory) && api.MemoryDevice_GetVendorId(memory) == kNvidia;
}

void copy_tensors(const OrtValue** from, OrtValue** to, OrtSyncStream** streams, size_t count) {
  const OrtEpApi& api = Ort::GetEpApi();
  std::map<std::pair<uint32_t, void*>, Handle<rp_stream>> used;
  for (size_t index = 0; index < count; ++index) {
    const bool is_upload = is_on_host(api.Value_GetMemoryDevice(from[index]));
    const uint32_t ordinal = api.MemoryDevice_GetDeviceId(
        api.Value_GetMemoryDevice(is_upload ? to[index] : from[index]));
    void* given = streams != nullptr ? native(streams[index]) : nullptr;
    Handle<rp_stream>& stream = used[{ordinal, given}];
    if (!stream) stream = wrap(gpu(static_cast<int>(ordinal)), given);
    const Ort::ConstValue source{from[index]};
    Ort::UnownedValue target{to[index]};
    const size_t bytes = source.GetTensorSizeInBytes();
    require(target.GetTensorSizeInBytes() == bytes, "the tensors of a copy differ in size");
    check(rp_stream_copy(stream.get(), target.GetTensorMutableRawData(), source.GetTensorRawData(),
                         bytes));
  }
  for (const auto& [key, stream] : used) check(rp_stream_synchronize(stream.get()));
}

}  // namespace

Ort::MemoryInfo gpu_memory_info(int ordinal) {
  return {"Cuda",
          OrtMemoryInfoDeviceType_GPU,
          kNvidia,
          static_cast<uint32_t>(ordinal),
          OrtDeviceMemoryType_DEFAULT,
          0,
          OrtDeviceAllocator};
}

rp_device* gpu(int ordinal) {
  rp_device* device = nullptr;
  check(rp_device_get(("cuda:" + std::to_string(ordinal)).c_str(), &device));
  return device;
}

rp_memory memory_of(const OrtValue* value) {
  return is_on_gpu(Ort::GetEpApi().Value_GetMemoryDevice(value)) ? RP_MEMORY_DEVICE
                                                                 : RP_MEMORY_HOST;
}

void synchronize(rp_device* device, void* stream) {
  if (rp_device_ordinal(device) >= 0) check(rp_stream_synchronize(wrap(device, stream).get()));
}

Allocator::Allocator(int ordinal, RunCount runs)
    : OrtAllocator{ORT_API_VERSION},
      ordinal_(ordinal),
      runs_(std::move(runs)),
      info_(gpu_memory_info(ordinal)) {
  AllocOnStream = [](OrtAllocator* self, size_t bytes, OrtSyncStream* stream) {
    return static_cast<Allocator*>(self)->allocate(bytes, stream);
  };
  Alloc = Reserve = [](OrtAllocator* self, size_t bytes) {
    return self->AllocOnStream(self, bytes, nullptr);
  };
  Free = [](OrtAllocator* self, void* data) { static_cast<Allocator*>(self)->free(data); };
  Info = [](const OrtAllocator* self) -> const OrtMemoryInfo* {
    return static_cast<const Allocator*>(self)->info_;
  };
}

Handle<rp_array> Allocator::take(size_t bytes) {
  std::unique_lock lock(mutex_);
  if (auto idle = idle_.extract(bytes)) return std::move(idle.mapped());
  lock.unlock();
  const auto size = static_cast<int64_t>(bytes);
  return make<rp_array>(rp_array_empty, rp_device_pool(gpu(ordinal_)), RP_UINT8, 1, &size, nullptr);
}

// Null is the only way to fail here, so the copy or the node that gets it reports that.
void* Allocator::allocate(size_t bytes, OrtSyncStream* stream) noexcept {
  try {
    if (bytes <= kMostIdleBytes) bytes = std::bit_ceil(bytes);
    Handle<rp_array> array = take(bytes);
    void* data = rp_array_describe(array.get())->data;
    const std::scoped_lock lock(mutex_);
    blocks_[data] = {std::move(array), bytes, native(stream)};
    return data;
  } catch (const std::exception&) {
    return nullptr;
  }
}

void Allocator::free(void* data) noexcept {
  std::unique_lock lock(mutex_);
  const auto entry = blocks_.extract(data);
  if (entry.empty()) return;
  Block& block = entry.mapped();
  const Ort::Status ignored(guarded([&] {
    // Another provider frees a tensor while its kernels still use it. Its stream is the session's,
    // so it is alive during a run, and idle outside one.
    if (block.stream != nullptr && *runs_ > 0) {
      lock.unlock();
      check(rp_array_use_on(block.array.get(), wrap(gpu(ordinal_), block.stream).get()));
    } else if (block.bytes <= kMostIdleBytes) {
      if (idle_.size() == kMostIdleArrays) idle_.erase(idle_.begin());
      idle_.emplace(block.bytes, std::move(block.array));
    }
  }));
}

OrtDataTransferImpl* data_transfer() {
  static OrtDataTransferImpl transfer{
      .ort_version_supported = ORT_API_VERSION,
      .Release = [](OrtDataTransferImpl*) noexcept {},
      .CanCopy =
          [](const OrtDataTransferImpl*, const OrtMemoryDevice* from,
             const OrtMemoryDevice* to) noexcept {
            return is_on_gpu(from) ? is_on_gpu(to) || is_on_host(to)
                                   : is_on_host(from) && is_on_gpu(to);
          },
      .CopyTensors =
          [](OrtDataTransferImpl*, const OrtValue** from, OrtValue** to, OrtSyncStream** streams,
             size_t count) noexcept {
            return guarded([&] { copy_tensors(from, to, streams, count); });
          }};
  return &transfer;
}

}  // namespace reprise::provider
