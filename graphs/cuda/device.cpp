#include "graphs/cuda/device.h"

#include <algorithm>
#include <future>

#include "graphs/cuda/libraries.h"
#include "runtime/threads.h"

namespace reprise {
namespace cuda {
namespace {

size_t free_memory(const Context& context) {
  const Context::Scope scope(context);
  size_t free = 0;
  size_t total = 0;
  RP_CUDA(cuMemGetInfo, &free, &total);
  return free;
}

}  // namespace

Gpu::Gpu(int ordinal, bool portable, KernelCache& kernels)
    : context_(std::make_shared<const Context>(ordinal)),
      cache_(kernels),
      free_at_start_(free_memory(*context_)) {
  target = {context_->attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) * 10 +
                context_->attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
            context_->attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT), portable};
  label = text("cuda:{}", ordinal);
  name = context_->name();
  require(target.architecture >= 80, Status::kNoDevice, "{} is sm_{}, but sm_80 or later is needed",
          name, target.architecture);
}

Gpu::~Gpu() {
  const Context::Scope scope(*context_);
  kernels_.clear();
  slabs_.clear();
}

void Gpu::prepare(const Plan& plan) {
  const auto is_uploaded = [&](const ConstantPtr& constant) { return address_of(*constant) != 0; };
  std::vector<ConstantPtr> constants = plan.constants();
  std::future<void> uploaded;
  if (!std::ranges::all_of(constants, is_uploaded)) {
    // The lock is not held while kernels compile: a request must not wait for another plan's.
    uploaded = std::async(std::launch::async, [&] {
      const std::scoped_lock lock(upload_mutex_);
      std::erase_if(constants, is_uploaded);
      upload(constants);
    });
  }
  cache_.fill(plan.kernel_sources(), target.architecture);
  if (uploaded.valid()) uploaded.get();
}

// One allocation for all, because the driver rounds each one up to 2 MiB.
void Gpu::upload(const std::vector<ConstantPtr>& constants) {
  if (constants.empty()) return;
  Dims offsets{0};
  for (const ConstantPtr& constant : constants)
    offsets.push_back(offsets.back() + round_up(constant->bytes(), 256));
  const Context::Scope scope(*context_);
  Memory slab = cuda::allocate(offsets.back());
  run_jobs(std::ssize(constants), [&](int64_t index) {
    const Tensor tensor = constants[index]->make();
    copy(as_pointer(slab + offsets[index]), tensor.data(), tensor.bytes());
  });
  const std::scoped_lock lock(mutex_);
  for (size_t index = 0; index < constants.size(); ++index)
    constants_[constants[index]->id] = slab + offsets[index];
  slabs_.push_back(std::move(slab));
  counters.weight_bytes += offsets.back();
  ++counters.allocations;
}

CUdeviceptr Gpu::address_of(const Constant& constant) {
  const std::scoped_lock lock(mutex_);
  const auto found = constants_.find(constant.id);
  return found == constants_.end() ? 0 : found->second;
}

CUfunction Gpu::function(const KernelLaunch& launch) {
  const std::string& cubin = cache_.cubin(launch.source, target.architecture);
  const std::scoped_lock lock(mutex_);
  if (const auto found = kernels_.find(&cubin); found != kernels_.end())
    return found->second.function;
  CUmodule module = nullptr;
  RP_CUDA(cuModuleLoadData, &module, cubin.data());
  Kernel kernel{RP_OWN(driver(), module, cuModuleUnload), nullptr};
  RP_CUDA(cuModuleGetFunction, &kernel.function, module, launch.source.entry.c_str());
  RP_CUDA(cuFuncSetAttribute, kernel.function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
          static_cast<int>(launch.shared_bytes));
  return kernels_.emplace(&cubin, std::move(kernel)).first->second.function;
}

std::shared_ptr<std::byte> Gpu::allocate(int64_t bytes) {
  const Context::Scope scope(*context_);
  const auto memory = std::make_shared<Memory>(cuda::allocate(bytes));
  return {static_cast<std::byte*>(as_pointer(*memory)), [memory, context = context_](std::byte*) {
            const Context::Scope release_scope(*context);
            *memory = {};
          }};
}

// On the thread's own stream, so that it disturbs no capture and waits for no other thread's work.
void Gpu::copy(void* to, const void* from, size_t bytes) {
  const Context::Scope scope(*context_);
  RP_CUDA(cuMemcpyAsync, as_address(to), as_address(from), bytes, CU_STREAM_PER_THREAD);
  RP_CUDA(cuStreamSynchronize, CU_STREAM_PER_THREAD);
}

std::string Gpu::software() {
  const auto version_of = [](size_t (*ask)()) {
    try {
      return std::to_string(ask());
    } catch (const Error&) {
      return std::string("absent");
    }
  };
  int version = 0;
  RP_CUDA(cuDriverGetVersion, &version);
  return text("CUDA {} cuBLASLt {} cuDNN {}", version, version_of(cublaslt_version),
              version_of(cudnn_version));
}

uint64_t Gpu::memory_growth() {
  return free_at_start_ - std::min(free_at_start_, free_memory(*context_));
}

}  // namespace cuda

std::unique_ptr<Device> open_cuda_device(int ordinal, bool portable, KernelCache& kernels) {
  return std::make_unique<cuda::Gpu>(ordinal, portable, kernels);
}

}  // namespace reprise
