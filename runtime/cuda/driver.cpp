#include "runtime/cuda/driver.h"

#include <array>
#include <cstdlib>

#include "runtime/support/error.h"

namespace reprise::cuda {
namespace {

Status status_of(CUresult result) {
  switch (result) {
    case CUDA_ERROR_OUT_OF_MEMORY: return Status::kOutOfMemory;
    case CUDA_ERROR_STREAM_CAPTURE_INVALIDATED:
    case CUDA_ERROR_STREAM_CAPTURE_UNJOINED: return Status::kInvalidArgument;
    case CUDA_ERROR_NO_DEVICE:
    case CUDA_ERROR_INVALID_DEVICE:
    case CUDA_ERROR_STUB_LIBRARY:
    case CUDA_ERROR_DEVICE_UNAVAILABLE:
    case CUDA_ERROR_DEVICE_NOT_LICENSED:
    case CUDA_ERROR_SYSTEM_NOT_READY:
    case CUDA_ERROR_SYSTEM_DRIVER_MISMATCH:
    case CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE:
    case CUDA_ERROR_MPS_CONNECTION_FAILED:
    case CUDA_ERROR_MPS_SERVER_NOT_READY:
    case CUDA_ERROR_MPS_MAX_CLIENTS_REACHED:
    case CUDA_ERROR_MPS_MAX_CONNECTIONS_REACHED: return Status::kNoDevice;
    case CUDA_ERROR_CONTAINED:
    case CUDA_ERROR_TENSOR_MEMORY_LEAK:
    case CUDA_ERROR_MPS_CLIENT_TERMINATED:
    case CUDA_ERROR_EXTERNAL_DEVICE:
    case CUDA_ERROR_NVLINK_UNCORRECTABLE:
    case CUDA_ERROR_ILLEGAL_ADDRESS:
    case CUDA_ERROR_ILLEGAL_INSTRUCTION:
    case CUDA_ERROR_MISALIGNED_ADDRESS:
    case CUDA_ERROR_INVALID_ADDRESS_SPACE:
    case CUDA_ERROR_INVALID_PC:
    case CUDA_ERROR_HARDWARE_STACK_ERROR:
    case CUDA_ERROR_ASSERT:
    case CUDA_ERROR_LAUNCH_FAILED:
    case CUDA_ERROR_LAUNCH_TIMEOUT:
    case CUDA_ERROR_ECC_UNCORRECTABLE:
    case CUDA_ERROR_CONTEXT_IS_DESTROYED:
    case CUDA_ERROR_DEINITIALIZED:
    case CUDA_ERROR_UNKNOWN: return Status::kDeviceLost;
    default: return Status::kInternal;
  }
}

[[noreturn]] void fail_call(Status status, CUresult result, const char* call) {
  const char* reason = nullptr;
  RP_DRIVER(cuGetErrorString)(result, &reason);
  require_not_exiting();
  fail(status, "{} failed: {} (error {})", call, reason != nullptr ? reason : "unknown error",
       static_cast<int>(result));
}

/// A driver that does not start is of no use, even if it cannot say why.
void start_driver() {
  const CUresult result = RP_DRIVER(cuInit)(0);
  if (result == CUDA_SUCCESS) return;
  const bool is_vague = result == CUDA_ERROR_UNKNOWN || status_of(result) == Status::kInternal;
  fail_call(is_vague ? Status::kNoDevice : status_of(result), result, "cuInit");
}

}  // namespace

const SharedLibrary& driver() {
  static const SharedLibrary library("libcuda.so.1");
  return library;
}

SharedLibrary toolkit_library(const char* file) {
  std::vector<std::string> folders;
  // NOLINTNEXTLINE(concurrency-mt-unsafe)
  for (const char* root :
       std::array<const char*, 3>{std::getenv("CUDA_PATH"), REPRISE_TOOLKIT, "/usr/local/cuda"}) {
    if (root != nullptr)
      folders.insert(folders.end(), {text("{}/lib64", root), text("{}/lib", root)});
  }
  try {
    return {file, folders};
  } catch (const Error& error) {
    if (error.status() != Status::kNoDevice) throw;
    fail(Status::kNoDevice, "{}; `infer devices` says how to install it", error.what());
  }
}

void check(CUresult result, const char* call) {
  if (result != CUDA_SUCCESS) fail_call(status_of(result), result, call);
}

bool is_fatal(CUresult result) { return status_of(result) == Status::kDeviceLost; }

CUcontext current_context() {
  CUcontext context = nullptr;
  RP_CUDA(cuCtxGetCurrent, &context);
  return context;
}

Stream make_stream(int priority) {
  CUstream stream = nullptr;
  RP_CUDA(cuStreamCreateWithPriority, &stream, CU_STREAM_NON_BLOCKING, priority);
  return RP_OWN(driver(), stream, cuStreamDestroy);
}

Event make_event(unsigned flags) {
  CUevent event = nullptr;
  RP_CUDA(cuEventCreate, &event, flags);
  return RP_OWN(driver(), event, cuEventDestroy);
}

Owned<void*> allocate_mapped(size_t bytes) {
  void* memory = nullptr;
  RP_CUDA(cuMemHostAlloc, &memory, bytes, CU_MEMHOSTALLOC_DEVICEMAP);
  return RP_OWN(driver(), memory, cuMemFreeHost);
}

Context::Context(int ordinal) {
  start_driver();
  int version = 0;
  RP_CUDA(cuDriverGetVersion, &version);
  require(version >= 13000, Status::kNoDevice, "the driver supports CUDA {}.{}, but 13.0 is needed",
          version / 1000, version % 1000 / 10);
  int count = 0;
  RP_CUDA(cuDeviceGetCount, &count);
  require(ordinal < count, Status::kNoDevice, "this machine has {} GPUs, counted from 0", count);
  CUdevice device = 0;
  RP_CUDA(cuDeviceGet, &device, ordinal);
  RP_CUDA(cuDevicePrimaryCtxRetain, &context_, device);
  device_ = RP_OWN(driver(), device, cuDevicePrimaryCtxRelease);
  outrank_exit_handlers();
}

// A context that is lost cannot be made current. The calls that follow report that.
Context::Scope::Scope(const Context& context) {
  RP_DRIVER(cuCtxPushCurrent)(context.context_);
  RP_DRIVER(cuThreadExchangeStreamCaptureMode)(&mode_);
}

Context::Scope::~Scope() {
  RP_DRIVER(cuThreadExchangeStreamCaptureMode)(&mode_);
  RP_DRIVER(cuCtxPopCurrent)(nullptr);
}

int Context::attribute(CUdevice_attribute which) const {
  int value = 0;
  RP_CUDA(cuDeviceGetAttribute, &value, which, device_);
  return value;
}

std::string Context::name() const {
  std::array<char, 256> name{};
  RP_CUDA(cuDeviceGetName, name.data(), name.size(), device_);
  return name.data();
}

}  // namespace reprise::cuda
