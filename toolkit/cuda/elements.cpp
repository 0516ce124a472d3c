// The host's side of runtime/tensors/device/elements.cu.
#include "toolkit/cuda/elements.h"

#include <cstring>
#include <map>

#include "engine/options.h"
#include "ops/codegen/config_writer.h"
#include "ops/codegen/device_files.h"
#include "ops/ir/size.h"
#include "runtime/jit/kernel_cache.h"
#include "runtime/support/error.h"
#include "toolkit/cuda/kernel.h"
#include "toolkit/transfer.h"

namespace reprise {
namespace {

using cuda::Kernel;

std::shared_ptr<Kernel> kernel_for(Device& gpu, const KernelSource& source) {
  static std::mutex mutex;
  static auto& cache = *new KernelCache(Options::default_cache_dir(), device_files());
  static auto& loaded = *new std::map<std::string, std::shared_ptr<Kernel>>;
  const std::scoped_lock lock(mutex);
  std::shared_ptr<Kernel>& kernel = loaded[gpu.label + source.kernel + source.generated];
  if (!kernel) {
    const std::shared_ptr<Cubin> cubin = cache.cubin(source, gpu.spec.architecture);
    kernel = std::make_shared<Kernel>(gpu, cubin->image, cubin->entry);
  }
  return kernel;
}

/// Two views of one shape, with the axes merged that can be in both.
struct Walk {
  Walk(const Array& to, const Array& from) {
    for (int axis = 0; axis < to.rank(); ++axis) {
      const int64_t size = to.shape[axis];
      if (size == 1) continue;
      const bool merges = shape.back() == 1 || (to_strides.back() == to.strides[axis] * size &&
                                                from_strides.back() == from.strides[axis] * size);
      if (!merges) {
        for (Dims* list : {&shape, &to_strides, &from_strides}) list->push_back(1);
      }
      shape.back() *= size;
      to_strides.back() = to.strides[axis];
      from_strides.back() = from.strides[axis];
    }
  }

  Dims shape{1}, to_strides{0}, from_strides{0};
};

void launch(bool fills, const Array& to, const Array& from, double first, double step,
            Stream& stream) {
  constexpr int64_t kThreads = 256;
  constexpr int64_t kMostBlocks = 1 << 16;
  const Walk walk(to, from);
  ConfigWriter config;
  config.alias("To", to.dtype);
  config.alias("From", from.dtype);
  config.constant("kThreads", kThreads);
  config.constant("kRank", std::ssize(walk.shape));
  config.flag("kFills", fills);
  Dims args{bits_as<int64_t>(to.data), bits_as<int64_t>(from.data), bits_as<int64_t>(first),
            bits_as<int64_t>(step), to.count()};
  for (const Dims* list : {&walk.shape, &walk.to_strides, &walk.from_strides})
    args.insert(args.end(), list->begin(), list->end());
  const auto blocks = static_cast<unsigned>(std::min(ceil_div(to.count(), kThreads), kMostBlocks));
  cuda::KernelCall(kernel_for(stream.device,
                              config.source("runtime/tensors/device/elements.cu", "WriteElements")),
                   {.grid = {blocks, 1, 1}, .block = {kThreads, 1, 1}},
                   {{.value = std::as_bytes(std::span(args))}})
      .launch(&stream);
}

}  // namespace

std::optional<cuda::MemsetNode> cuda::as_memset(const Array& to, double value) {
  const auto size = static_cast<unsigned>(size_of(to.dtype));
  std::array<uint32_t, 2> halves{};
  std::memcpy(halves.data(), Tensor::from_doubles(to.dtype, {}, {&value, 1}).data(), size);
  if (!to.is_dense() || (size == 8 && halves[0] != halves[1])) return std::nullopt;
  const unsigned piece = std::min(size, 4U);
  return MemsetNode{as_address(to.data), halves[0], piece, static_cast<size_t>(to.bytes() / piece)};
}

void fill_on_gpu(const Array& to, double first, double step, Stream& stream) {
  const std::optional<cuda::MemsetNode> memset = cuda::as_memset(to, first);
  if (step != 0 || !memset) return launch(true, to, to, first, step, stream);
  const cuda::OnGpu current(stream.device);
  const auto& [address, value, element_bytes, count] = *memset;
  if (element_bytes == 1) RP_CUDA(cuMemsetD8Async, address, value, count, cuda::handle_of(stream));
  if (element_bytes == 2) RP_CUDA(cuMemsetD16Async, address, value, count, cuda::handle_of(stream));
  if (element_bytes == 4) RP_CUDA(cuMemsetD32Async, address, value, count, cuda::handle_of(stream));
}

void copy_on_gpu(const Array& to, const Array& from, Stream& stream) {
  launch(false, to, from, 0, 0, stream);
}

}  // namespace reprise
