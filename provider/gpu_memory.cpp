#include "provider/gpu_memory.h"

#include <set>

namespace reprise::provider {
namespace {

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

rp_device* device_of(const OrtValue* value) {
  const OrtMemoryDevice* memory = Ort::GetEpApi().Value_GetMemoryDevice(value);
  if (is_on_gpu(memory))
    return gpu(static_cast<int>(Ort::GetEpApi().MemoryDevice_GetDeviceId(memory)));
  rp_device* cpu = nullptr;
  check(rp_device_get("cpu", &cpu));
  return cpu;
}

Handle<rp_array> bytes_of(const OrtValue* value) {
  const Ort::ConstValue tensor{value};
  const auto bytes = static_cast<int64_t>(tensor.GetTensorSizeInBytes());
  return make<rp_array>(rp_array_wrap, device_of(value), view(tensor, nullptr, RP_MEMORY_HOST).data,
                        RP_UINT8, 1, &bytes, nullptr, nullptr, nullptr);
}

void copy_tensors(const OrtValue** from, OrtValue** to, OrtSyncStream** streams, size_t count) {
  // The wrappers wait for their copies when they go, so they all go at the end.
  std::map<std::pair<rp_device*, void*>, Handle<rp_stream>> used;
  std::vector<Handle<rp_array>> arrays;
  for (size_t index = 0; index < count; ++index) {
    const bool is_upload = is_on_host(Ort::GetEpApi().Value_GetMemoryDevice(from[index]));
    rp_device* device = device_of(is_upload ? to[index] : from[index]);
    void* given = streams != nullptr ? native(streams[index]) : nullptr;
    Handle<rp_stream>& stream = used[{device, given}];
    if (!stream) stream = wrap(device, given);
    rp_array* source = arrays.emplace_back(bytes_of(from[index])).get();
    check(rp_array_copy(arrays.emplace_back(bytes_of(to[index])).get(), source, stream.get()));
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

// Null is the only way to fail here, so the copy or the node that gets it reports that.
void* Allocator::allocate(size_t bytes, OrtSyncStream* stream) noexcept {
  try {
    const auto size = static_cast<int64_t>(std::max<size_t>(bytes, 1));
    Handle<rp_array> array =
        make<rp_array>(rp_array_empty, rp_device_pool(gpu(ordinal_)), RP_UINT8, 1, &size, nullptr);
    void* data = rp_array_describe(array.get())->data;
    const std::scoped_lock lock(mutex_);
    blocks_[data] = {std::move(array), native(stream)};
    return data;
  } catch (const std::exception&) {
    return nullptr;
  }
}

void Allocator::free(void* data) noexcept {
  std::unique_lock lock(mutex_);
  const auto entry = blocks_.extract(data);
  lock.unlock();
  // Another provider frees a tensor while its kernels still use it. Its stream is the session's,
  // so it is alive during a run, and idle outside one.
  if (entry.empty() || entry.mapped().stream == nullptr || *runs_ == 0) return;
  const Block& block = entry.mapped();
  const Ort::Status ignored(guarded(
      [&] { check(rp_array_use_on(block.array.get(), wrap(gpu(ordinal_), block.stream).get())); }));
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
