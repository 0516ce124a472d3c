#include "toolkit/cuda/kernel.h"

#include "runtime/support/error.h"
#include "toolkit/submission.h"

namespace reprise::cuda {
namespace {

constexpr Status kInvalid = Status::kInvalidArgument;

int64_t volume(const std::array<unsigned, 3>& sizes) {
  return element_count(Dims(sizes.begin(), sizes.end()));
}

}  // namespace

struct Kernel::Module {
  Module(Processor& gpu, const std::string& cubin) : gpu(gpu) {
    const OnGpu current(gpu);
    CUmodule loaded = nullptr;
    RP_CUDA(cuModuleLoadData, &loaded, cubin.data());
    handle = RP_OWN(driver(), loaded, cuModuleUnload);
  }
  ~Module() {
    const OnGpu current(gpu);
    handle = {};
  }

  Processor& gpu;
  Owned<CUmodule> handle;
};

Kernel::Kernel(Processor& gpu, const std::string& cubin, std::string name)
    : Kernel(gpu, std::make_shared<const Module>(gpu, cubin), std::move(name)) {}

Kernel::Kernel(Processor& gpu, const std::shared_ptr<const Module>& module, std::string&& name)
    : gpu(gpu), name(std::move(name)), module_(module) {
  const OnGpu current(gpu);
  const CUresult found =
      RP_DRIVER(cuModuleGetFunction)(&function_, module->handle, this->name.c_str());
  require(found != CUDA_ERROR_NOT_FOUND, kInvalid,
          "the program has no kernel '{}'; is it extern \"C\"?", this->name);
  check(found, "cuModuleGetFunction");
  size_t offset = 0;
  size_t bytes = 0;
  while (RP_DRIVER(cuFuncGetParamInfo)(function_, parameter_bytes_.size(), &offset, &bytes) ==
         CUDA_SUCCESS)
    parameter_bytes_.push_back(bytes);
  most_threads_ = attribute(CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK);
  most_shared_bytes_ =
      gpu.property(Property::kSharedBytesPerBlock) - attribute(CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES);
  RP_CUDA(cuFuncSetAttribute, function_, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
          static_cast<int>(most_shared_bytes_));
}

int Kernel::attribute(CUfunction_attribute which) const {
  int value = 0;
  RP_CUDA(cuFuncGetAttribute, &value, which, function_);
  return value;
}

KernelCall::KernelCall(std::shared_ptr<Kernel> kernel, const Geometry& geometry,
                       std::vector<Argument> arguments)
    : kernel(std::move(kernel)), arguments(std::move(arguments)), geometry_(geometry) {
  try {
    check_geometry();
    // The driver reads as many arguments as the kernel has, whatever it is given.
    require(this->arguments.size() == this->kernel->parameter_bytes_.size(), kInvalid,
            "it takes {} arguments, not {}", this->kernel->parameter_bytes_.size(),
            this->arguments.size());
    for (size_t index = 0; index < this->arguments.size(); ++index)
      values_.push_back(value_of(index));
  } catch (const Error& error) {
    fail(error.status(), "the kernel {}: {}", this->kernel->name, error.what());
  }
}

void KernelCall::check_geometry() const {
  constexpr int64_t kLargestCluster = 8;
  const auto& [grid, block, cluster, shared_bytes, starts_early] = geometry_;
  require(volume(grid) > 0 && grid[0] <= INT32_MAX && std::max(grid[1], grid[2]) <= UINT16_MAX,
          kInvalid, "a grid has from [1, 1, 1] to [2147483647, 65535, 65535] blocks, not {}", grid);
  require(volume(block) > 0 && volume(block) <= kernel->most_threads_ && block[2] <= 64, kInvalid,
          "a block has 1 to {} threads, and at most 64 along z, not {}", kernel->most_threads_,
          block);
  require(shared_bytes <= kernel->most_shared_bytes_, kInvalid,
          "it can have {} bytes of dynamic shared memory, not {}", kernel->most_shared_bytes_,
          shared_bytes);
  require(volume(cluster) <= kLargestCluster && grid[0] % cluster[0] == 0 &&
              grid[1] % cluster[1] == 0 && grid[2] % cluster[2] == 0,
          kInvalid, "a cluster has at most 8 blocks and divides the grid {}, which {} does not",
          grid, cluster);
}

void* KernelCall::value_of(size_t index) {
  auto& [array, value] = arguments[index];
  if (array) {
    require(&array->processor() == &kernel->gpu || array->storage->kind != MemoryKind::kDevice,
            kInvalid, "it is on {}, but argument {} is on {}", kernel->gpu, index,
            array->processor());
    if (value.empty()) value = std::as_bytes(std::span(&array->data, 1));
  }
  require(value.size() == kernel->parameter_bytes_[index], kInvalid,
          "argument {} must have {} bytes, not {}", index, kernel->parameter_bytes_[index],
          value.size());
  return const_cast<std::byte*>(value.data());
}

KernelNode KernelCall::node() {
  const auto& [grid, block, cluster, shared_bytes, starts_early] = geometry_;
  return {{kernel->function_, grid[0], grid[1], grid[2], block[0], block[1], block[2], shared_bytes,
           values_.data()},
          cluster,
          starts_early};
}

void KernelCall::launch(reprise::Stream* stream) {
  Submission work(stream, kernel->gpu);
  for (const Argument& argument : arguments) {
    if (argument.array) work.use(*argument.array);
  }
  kernel->module_.use_on(work.stream());

  const auto& [grid, block, cluster, shared_bytes, starts_early] = geometry_;
  std::array<CUlaunchAttribute, 2> attributes{};
  unsigned count = 0;
  if (volume(cluster) > 1) {
    attributes[count].id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
    attributes[count++].value.clusterDim = {cluster[0], cluster[1], cluster[2]};
  }
  if (starts_early) {
    attributes[count].id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
    attributes[count++].value.programmaticStreamSerializationAllowed = 1;
  }
  const CUlaunchConfig config{grid[0],           grid[1],  grid[2],      block[0],
                              block[1],          block[2], shared_bytes, handle_of(work.stream()),
                              attributes.data(), count};
  const OnGpu current(kernel->gpu);
  RP_CUDA(cuLaunchKernelEx, &config, kernel->function_, values_.data(), nullptr);
  work.finish();
}

}  // namespace reprise::cuda
