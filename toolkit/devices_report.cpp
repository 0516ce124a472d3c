#include "toolkit/devices_report.h"

#include <nlohmann/json.hpp>

#include "runtime/devices/device.h"
#include "runtime/support/error.h"

namespace reprise {
namespace {

using Json = nlohmann::ordered_json;

Json describe(const Device& device) {
  static constexpr std::array kProperties = {
      "architecture", "multiprocessors",        "total_bytes",       "used_bytes",
      "l2_bytes",     "shared_bytes_per_block", "threads_per_block", "numa_node"};
  Json facts{{"label", device.label}, {"name", device.name}};
  for (size_t index = 0; index < kProperties.size(); ++index)
    facts[kProperties.at(index)] = device.property(static_cast<Property>(index));
  return facts;
}

}  // namespace

std::string devices_report() {
  static constexpr std::array kParts = {"cuda_headers", "driver",   "driver_cuda",
                                        "nvrtc",        "cublaslt", "cudnn"};
  Json report{{"devices", Json::array({describe(Device::cpu())})}, {"problems", Json::array()}};
  // With no GPU, opening the first tells why.
  for (int ordinal = 0; ordinal < std::max(Device::gpu_count(), 1); ++ordinal) {
    try {
      report["devices"].push_back(describe(Device::gpu(ordinal)));
    } catch (const Error& error) {
      report["problems"].push_back(text("cuda:{}: {}", ordinal, error.what()));
    }
  }
  for (size_t index = 0; index < kParts.size(); ++index) {
    Json& version = report["versions"][kParts.at(index)];
    try {
      version = cuda_version(static_cast<CudaPart>(index));
    } catch (const Error&) {
      version = nullptr;
    }
  }
  return report.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace reprise
