#include "graphs/execution/cuda/libraries.h"
#include "runtime/support/error.h"

namespace reprise::cuda {
namespace {

/// The driver's refusals are the fault of the manifest or its cubin, unless the device is in
/// trouble.
template <class Work>
void blaming(const CubinKernel& kernel, const Work& work) {
  try {
    work();
  } catch (const Error& error) {
    fail(error.status() == Status::kInternal ? Status::kInvalidArgument : error.status(),
         "{}/{} in {}: {}", kernel.backend, kernel.name, kernel.path, error.what());
  }
}

std::unique_ptr<LoadedKernel> load(const Device& gpu, const CubinKernel& kernel) {
  using Kind = CubinKernel::Parameter::Type;
  auto loaded = std::make_unique<LoadedKernel>(gpu, kernel.image, kernel.entry);
  std::vector<size_t> listed;
  for (const CubinKernel::Parameter& parameter : kernel.parameters)
    listed.push_back(parameter.type == Kind::kInt32 || parameter.type == Kind::kFloat32 ? 4 : 8);
  const std::vector<size_t> actual = loaded->parameter_bytes();
  require(listed == actual, Status::kInvalidArgument,
          "its parameters have {} bytes, but the manifest's have {}", actual, listed);
  with_context(text("for {} shared bytes", kernel.shared_bytes),
               [&] { loaded->allow_shared_bytes(kernel.shared_bytes); });
  return loaded;
}

void enqueue(const CubinLaunch& launch, CUfunction function, std::vector<uint64_t> words,
             CUstream stream) {
  std::vector<void*> parameters;  // one of four bytes is the low half of its word
  for (uint64_t& word : words) parameters.push_back(&word);
  const CUDA_KERNEL_NODE_PARAMS sizes = launch_parameters(
      function, launch.grid, launch.kernel->threads, launch.kernel->shared_bytes, parameters);
  launch_kernel({.launch = sizes, .uses_pdl = launch.starts_early}, stream);
}

}  // namespace

StreamWork Libraries::prepare(const CubinLaunch& launch, const Locator& locate) {
  if (!cubins_.contains(launch.kernel))
    blaming(*launch.kernel, [&] { cubins_.emplace(launch.kernel, load(gpu_, *launch.kernel)); });
  std::vector<uint64_t> words;
  for (const Word& word : launch.words) words.push_back(locate.value_of(word));
  return [=, function = cubins_.at(launch.kernel)->function()](CUstream stream) {
    blaming(*launch.kernel, [&] { enqueue(launch, function, words, stream); });
  };
}

}  // namespace reprise::cuda
