#include "graphs/cuda/libraries.h"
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

// The driver reads as many parameters as the kernel has, whatever it is given.
void check_parameters(const CubinKernel& kernel, CUfunction function) {
  using Kind = CubinKernel::Parameter::Type;
  std::vector<size_t> listed;
  for (const CubinKernel::Parameter& parameter : kernel.parameters)
    listed.push_back(parameter.type == Kind::kInt32 || parameter.type == Kind::kFloat32 ? 4 : 8);
  std::vector<size_t> actual;
  size_t offset = 0;
  size_t size = 0;
  while (RP_DRIVER(cuFuncGetParamInfo)(function, actual.size(), &offset, &size) == CUDA_SUCCESS)
    actual.push_back(size);
  require(listed == actual, Status::kInvalidArgument,
          "its parameters have {} bytes, but the manifest's have {}", actual, listed);
}

LoadedCubin load(const CubinKernel& kernel) {
  CUmodule module = nullptr;
  RP_CUDA(cuModuleLoadData, &module, kernel.image.data());
  LoadedCubin loaded{RP_OWN(driver(), module, cuModuleUnload), nullptr};
  RP_CUDA(cuModuleGetFunction, &loaded.function, module, kernel.entry.c_str());
  check_parameters(kernel, loaded.function);
  with_context(text("for {} shared bytes", kernel.shared_bytes), [&] {
    RP_CUDA(cuFuncSetAttribute, loaded.function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
            static_cast<int>(kernel.shared_bytes));
  });
  return loaded;
}

void enqueue(const CubinLaunch& launch, CUfunction function, std::vector<uint64_t> words,
             CUstream stream) {
  std::vector<void*> parameters;  // one of four bytes is the low half of its word
  for (uint64_t& word : words) parameters.push_back(&word);
  CUlaunchAttribute overlap{.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION};
  overlap.value.programmaticStreamSerializationAllowed = 1;
  const CUlaunchConfig config{.gridDimX = static_cast<unsigned>(launch.grid[0]),
                              .gridDimY = static_cast<unsigned>(launch.grid[1]),
                              .gridDimZ = static_cast<unsigned>(launch.grid[2]),
                              .blockDimX = static_cast<unsigned>(launch.kernel->threads),
                              .blockDimY = 1,
                              .blockDimZ = 1,
                              .sharedMemBytes = static_cast<unsigned>(launch.kernel->shared_bytes),
                              .hStream = stream,
                              .attrs = &overlap,
                              .numAttrs = launch.starts_early ? 1U : 0U};
  RP_CUDA(cuLaunchKernelEx, &config, function, parameters.data(), nullptr);
}

}  // namespace

StreamWork Libraries::prepare(const CubinLaunch& launch, const Locator& locate) {
  if (!cubins_.contains(launch.kernel))
    blaming(*launch.kernel, [&] { cubins_.emplace(launch.kernel, load(*launch.kernel)); });
  std::vector<uint64_t> words;
  for (const Word& word : launch.words) words.push_back(value_of(word, locate));
  return [=, function = cubins_.at(launch.kernel).function](CUstream stream) {
    blaming(*launch.kernel, [&] { enqueue(launch, function, words, stream); });
  };
}

}  // namespace reprise::cuda
