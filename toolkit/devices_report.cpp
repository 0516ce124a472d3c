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

/// A wheel finds NVIDIA's wheels beside itself. Other builds use the system's libraries.
std::string install_command([[maybe_unused]] const char* wheel, [[maybe_unused]] const char* deb) {
#ifdef REPRISE_WHEEL
  return text("pip install '{}'", wheel);
#else
  return text("sudo apt install {}  # from NVIDIA's repository", deb);
#endif
}

/// What a GPU needs and this machine lacks, each with its remedy.
Json missing_parts() {
  Json missing = Json::array();
  const auto check = [&](const char* name, CudaPart part, const std::string& fix) {
    try {
      const std::string version = cuda_version(part);
      require(part != CudaPart::kDriver || std::stoi(version) >= 13, Status::kNoDevice,
              "it supports CUDA {}, but 13.0 is needed", version);
    } catch (const Error& error) {
      std::string reason = error.what();
      reason = reason.substr(0, reason.find("; `infer devices`"));  // the reader is there already
      missing.push_back({{"name", name}, {"reason", reason}, {"fix", fix}});
    }
  };
  check("build", CudaPart::kHeaders,
        "cmake -B build -DREPRISE_CUDA=ON  # with the headers of CUDA 13 and cuDNN 9");
  if (!missing.empty()) return missing;
  check("driver", CudaPart::kDriver,
        "sudo apt install nvidia-open  # from NVIDIA's repository; a container needs --gpus all");
  check("NVRTC", CudaPart::kNvrtc, install_command("nvidia-cuda-nvrtc>=13,<14", "cuda-nvrtc-13-0"));
  check("cuBLAS", CudaPart::kCublasLt, install_command("nvidia-cublas>=13,<14", "libcublas-13-0"));
  check("cuDNN", CudaPart::kCudnn,
        install_command("nvidia-cudnn-cu13>=9,<10", "libcudnn9-cuda-13"));
  return missing;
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
  report["missing"] = missing_parts();
  return report.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace reprise
