// What ONNX Runtime finds when it loads the library: our devices, and a provider for each session.
#include "provider/provider.h"

namespace reprise::provider {
namespace {

constexpr const char* kVendor = "Reprise";
// Before 1.27, a group's inputs lack the values that only its nested subgraphs read.
constexpr uint32_t kLeastRelease = 27;

using Pairs = std::unordered_map<std::string, std::string>;

class Factory : public OrtEpFactory {
 public:
  Factory();

 private:
  struct ReleaseHardware {
    void operator()(OrtHardwareDevice* made) const { Ort::GetEpApi().ReleaseHardwareDevice(made); }
  };

  size_t list_devices(OrtEpDevice** listed, size_t capacity);
  Ort::EpDevice make_device(const std::string& label, int device_id, OrtHardwareDeviceType type);

  // ONNX Runtime's devices point to these.
  std::vector<std::unique_ptr<OrtHardwareDevice, ReleaseHardware>> hardware_;
  std::vector<Ort::MemoryInfo> memories_;
};

OrtEp* create_provider(Ort::ConstKeyValuePairs metadata, const OrtSessionOptions* session,
                       const OrtLogger* logger) {
  rp_device* device = nullptr;
  check(rp_device_get(metadata.GetValue("device"), &device));
  return new Provider(Settings(session, device, metadata.GetValue("device_id")), logger);
}

Factory::Factory() : OrtEpFactory{ORT_API_VERSION} {
  GetName = [](const OrtEpFactory*) noexcept { return kName; };
  GetVendor = [](const OrtEpFactory*) noexcept { return kVendor; };
  GetVendorId = [](const OrtEpFactory*) noexcept { return kNvidia; };
  GetVersion = [](const OrtEpFactory*) noexcept { return rp_version(); };
  IsStreamAware = [](const OrtEpFactory*) noexcept { return false; };
  GetSupportedDevices = [](OrtEpFactory* self, const OrtHardwareDevice* const*, size_t,
                           OrtEpDevice** listed, size_t capacity, size_t* count) noexcept {
    return guarded([&] { *count = static_cast<Factory*>(self)->list_devices(listed, capacity); });
  };
  CreateEp = [](OrtEpFactory*, const OrtHardwareDevice* const*,
                const OrtKeyValuePairs* const* metadata, size_t, const OrtSessionOptions* session,
                const OrtLogger* logger, OrtEp** made) noexcept {
    return guarded(
        [&] { *made = create_provider(Ort::ConstKeyValuePairs{metadata[0]}, session, logger); });
  };
  ReleaseEp = [](OrtEpFactory*, OrtEp* made) noexcept { delete static_cast<Provider*>(made); };
  CreateAllocator = [](OrtEpFactory*, const OrtMemoryInfo* info, const OrtKeyValuePairs*,
                       OrtAllocator** made) noexcept {
    return guarded([&] {
      *made = new Allocator(Ort::ConstMemoryInfo{info}.GetDeviceId(),
                            std::make_shared<std::atomic<int>>(0));
    });
  };
  ReleaseAllocator = [](OrtEpFactory*, OrtAllocator* made) noexcept {
    delete static_cast<Allocator*>(made);
  };
  CreateDataTransfer = [](OrtEpFactory*, OrtDataTransferImpl** made) noexcept -> OrtStatus* {
    *made = data_transfer();
    return nullptr;
  };
}

// ONNX Runtime finds GPUs through sysfs, which shows none in many virtual machines and ignores
// CUDA_VISIBLE_DEVICES. So these are the driver's, and then the CPU device.
size_t Factory::list_devices(OrtEpDevice** listed, size_t capacity) {
  std::vector<Ort::EpDevice> devices;
  const int gpus = std::min(rp_gpu_count(), static_cast<int>(capacity));
  for (int ordinal = 0; ordinal < gpus; ++ordinal) {
    devices.push_back(
        make_device("cuda:" + std::to_string(ordinal), ordinal, OrtHardwareDeviceType_GPU));
    Ort::ThrowOnError(Ort::GetEpApi().EpDevice_AddAllocatorInfo(
        devices.back(), memories_.emplace_back(gpu_memory_info(ordinal))));
  }
  if (devices.size() < capacity)
    devices.push_back(make_device("cpu", gpus, OrtHardwareDeviceType_CPU));
  for (size_t index = 0; index < devices.size(); ++index) listed[index] = devices[index].release();
  return devices.size();
}

Ort::EpDevice Factory::make_device(const std::string& label, int device_id,
                                   OrtHardwareDeviceType type) {
  const bool is_gpu = type == OrtHardwareDeviceType_GPU;
  OrtHardwareDevice* made = nullptr;
  Ort::ThrowOnError(Ort::GetEpApi().CreateHardwareDevice(
      type, is_gpu ? kNvidia : 0, device_id, is_gpu ? "NVIDIA" : kVendor, nullptr, &made));
  Ort::ConstHardwareDevice hardware{hardware_.emplace_back(made).get()};
  const Ort::KeyValuePairs metadata(
      Pairs{{"device", label}, {"device_id", std::to_string(device_id)}});
  return {*this, hardware, metadata.GetConst()};
}

}  // namespace
}  // namespace reprise::provider

using namespace reprise::provider;

extern "C" RP_API OrtStatus* CreateEpFactories(const char*, const OrtApiBase* base,
                                               const OrtLogger*, OrtEpFactory** factories,
                                               size_t capacity, size_t* count) {
  if (base->GetApi(kLeastRelease) == nullptr) {
    const std::string message =
        "Reprise needs ONNX Runtime 1." + std::to_string(kLeastRelease) + " or later";
    return base->GetApi(1)->CreateStatus(ORT_EP_FAIL, message.c_str());
  }
  Ort::InitApi(base->GetApi(ORT_API_VERSION));
  return guarded([&] {
    *count = std::min<size_t>(capacity, 1);
    if (*count > 0) factories[0] = new Factory;
  });
}

extern "C" RP_API OrtStatus* ReleaseEpFactory(OrtEpFactory* factory) {
  delete static_cast<Factory*>(factory);
  return nullptr;
}
