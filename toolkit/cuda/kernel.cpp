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

Kernel::Kernel(Device& gpu, const std::string& cubin, std::string name)
    : gpu(gpu),
      name(std::move(name)),
      loaded_(std::make_shared<LoadedKernel>(gpu, cubin, this->name)),
      lease_(loaded_) {
  const OnGpu current(gpu);
  parameter_bytes_ = loaded_->parameter_bytes();
  most_threads_ = loaded_->attribute(CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK);
  most_shared_bytes_ = gpu.property(Property::kSharedBytesPerBlock) -
                       loaded_->attribute(CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES);
  loaded_->allow_shared_bytes(most_shared_bytes_);
}

KernelCall::KernelCall(std::shared_ptr<Kernel> kernel, const Geometry& geometry,
                       std::vector<Argument> arguments)
    : kernel(std::move(kernel)), arguments(std::move(arguments)), geometry_(geometry) {
  try {
    check_geometry();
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
  const auto& [grid, block, cluster, shared_bytes, uses_pdl] = geometry_;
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
    require(&array->device() == &kernel->gpu || array->storage->kind != MemoryKind::kDevice,
            kInvalid, "it is on {}, but argument {} is on {}", kernel->gpu, index, array->device());
    if (value.empty()) value = std::as_bytes(std::span(&array->data, 1));
  }
  require(value.size() == kernel->parameter_bytes_[index], kInvalid,
          "argument {} must have {} bytes, not {}", index, kernel->parameter_bytes_[index],
          value.size());
  return const_cast<std::byte*>(value.data());
}

KernelNode KernelCall::node() {
  const auto& [grid, block, cluster, shared_bytes, uses_pdl] = geometry_;
  return {{kernel->loaded_->function(), grid[0], grid[1], grid[2], block[0], block[1], block[2],
           shared_bytes, values_.data()},
          cluster,
          uses_pdl};
}

void KernelCall::launch(reprise::Stream* stream) {
  Submission work(stream, kernel->gpu);
  for (const Argument& argument : arguments) {
    if (argument.array) work.use(*argument.array);
  }
  kernel->lease_.use_on(work.stream());
  const OnGpu current(kernel->gpu);
  launch_kernel(node(), handle_of(work.stream()));
  work.finish();
}

}  // namespace reprise::cuda
