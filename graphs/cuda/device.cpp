#include "graphs/cuda/device.h"

#include <algorithm>
#include <future>

#include "graphs/cuda/libraries.h"
#include "runtime/cuda/gpu_processor.h"
#include "runtime/cuda/nvrtc.h"
#include "runtime/support/interruption.h"
#include "runtime/support/threads.h"

namespace reprise {
namespace cuda {
namespace {

/// The context must be current to make one. Any thread may destroy it.
class LoadedKernel {
 public:
  LoadedKernel(const Processor& gpu, const std::string& image, const KernelLaunch& launch)
      : gpu_(gpu) {
    CUmodule module = nullptr;
    RP_CUDA(cuModuleLoadData, &module, image.data());
    module_ = RP_OWN(driver(), module, cuModuleUnload);
    RP_CUDA(cuModuleGetFunction, &function_, module, launch.source.entry.c_str());
    RP_CUDA(cuFuncSetAttribute, function_, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
            static_cast<int>(launch.shared_bytes));
  }
  LoadedKernel(const LoadedKernel&) = delete;
  LoadedKernel& operator=(const LoadedKernel&) = delete;
  ~LoadedKernel() {
    const OnGpu current(gpu_);
    module_ = {};
  }

  CUfunction function() const { return function_; }

 private:
  const Processor& gpu_;
  Owned<CUmodule> module_;
  CUfunction function_ = nullptr;
};

/// A card that we have no kernels for must be refused at load, while the CPU can still be chosen.
void require_usable(int ordinal) {
  // NVRTC is slow to load, so that overlaps the making of the context.
  std::future<std::vector<int>> known = std::async(
      Processor::gpu_count() > 0 ? std::launch::async : std::launch::deferred, nvrtc_architectures);
  const Processor& gpu = Processor::gpu(ordinal);
  const int64_t architecture = gpu.property(Property::kArchitecture);
  require(architecture >= kOldestArchitecture, Status::kNoDevice,
          "{} is sm_{}, but sm_80 or later is needed", gpu.name, architecture);
  if (std::ranges::count(known.get(), architecture) > 0) return;
  fail(Status::kNoDevice, "{} is sm_{}, which NVRTC {} cannot compile for; a newer NVRTC is needed",
       gpu.name, architecture, nvrtc_version());
}

}  // namespace

Gpu::Gpu(int ordinal, bool portable, KernelCache& kernels)
    : context_(static_cast<GpuProcessor&>(Processor::gpu(ordinal)).context), cache_(kernels) {
  Processor& gpu = Processor::gpu(ordinal);
  used_at_start_ = gpu.property(Property::kUsedBytes);
  pool = gpu.make_pool({.keeps_memory = false});
  ArchSpec spec = arch_spec(static_cast<int>(gpu.property(Property::kArchitecture)));
  spec.multiprocessors = static_cast<int>(gpu.property(Property::kMultiprocessors));
  target = {portable ? spec.portable() : spec};
  label = gpu.label;
  name = gpu.name;
}

void Gpu::prepare(const Plan& plan) {
  const auto is_uploaded = [&](const ConstantPtr& constant) { return address_of(*constant) != 0; };
  std::vector<ConstantPtr> constants = plan.constants();
  std::future<void> uploaded;
  if (!std::ranges::all_of(constants, is_uploaded)) {
    // The lock is not held while kernels compile: a request must not wait for another plan's.
    uploaded = std::async(std::launch::async, [&, test = Interruptible::current()] {
      const Interruptible interruptible(test);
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
  const std::shared_ptr<std::byte> slab = allocate(offsets.back());
  read_mapped(mapped_files, [&] {
    run_jobs(std::ssize(constants), [&](int64_t index) {
      const Tensor tensor = constants[index]->make();
      copy(slab.get() + offsets[index], tensor.data(), tensor.bytes());
    });
  });
  for (size_t index = 0; index < constants.size(); ++index) {
    constants_.add(constants[index], {slab, slab.get() + offsets[index]},
                   offsets[index + 1] - offsets[index]);
  }
  ++counters.allocations;
}

CUdeviceptr Gpu::address_of(const Constant& constant) {
  return as_address(constants_.find(constant));
}

Function Gpu::function(const KernelLaunch& launch) {
  const std::shared_ptr<Cubin> cubin = cache_.cubin(launch.source, target.architecture);
  const std::scoped_lock lock(mutex_);
  if (!cubin->loaded)
    cubin->loaded = std::make_shared<LoadedKernel>(pool->processor, cubin->image, launch);
  return {cubin, static_cast<const LoadedKernel*>(cubin->loaded.get())->function()};
}

// On the thread's own stream, so that it disturbs no capture and waits for no other thread's work.
void Gpu::copy(void* to, const void* from, size_t bytes) {
  const OnGpu current(pool->processor);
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
  return std::max<int64_t>(pool->processor.property(Property::kUsedBytes) - used_at_start_, 0);
}

}  // namespace cuda

std::unique_ptr<Device> open_cuda_device(int ordinal, bool portable, KernelCache& kernels) {
  cuda::require_usable(ordinal);
  return std::make_unique<cuda::Gpu>(ordinal, portable, kernels);
}

}  // namespace reprise
