#pragma once

#include "runtime/cuda/gpu_stream.h"
#include "runtime/cuda/loaded_kernel.h"
#include "runtime/devices/array.h"

namespace reprise::cuda {

/// A loaded kernel with its limits, which stays loaded until its launches have ended. Thread-safe.
class Kernel {
 public:
  Kernel(Device& gpu, const std::string& cubin, std::string name);

  Device& gpu;
  const std::string name;

 private:
  friend class KernelCall;

  std::shared_ptr<LoadedKernel> loaded_;
  Lease lease_;
  std::vector<size_t> parameter_bytes_;
  int64_t most_threads_ = 0, most_shared_bytes_ = 0;
};

/// A kernel with its sizes and arguments, checked against it.
class KernelCall {
 public:
  struct Argument {
    std::optional<Array> array;        // kept alive, and passed as a pointer if there is no value
    std::span<const std::byte> value;  // it must outlive this object
  };
  struct Geometry {
    std::array<unsigned, 3> grid{1, 1, 1}, block{1, 1, 1}, cluster{1, 1, 1};
    unsigned shared_bytes = 0;
    bool uses_pdl = false;
  };

  KernelCall(std::shared_ptr<Kernel> kernel, const Geometry& geometry,
             std::vector<Argument> arguments);
  KernelCall(const KernelCall&) = delete;
  KernelCall& operator=(const KernelCall&) = delete;

  /// A null stream blocks.
  void launch(reprise::Stream* stream);
  /// It points into this object.
  KernelNode node();

  const std::shared_ptr<Kernel> kernel;
  std::vector<Argument> arguments;

 private:
  void check_geometry() const;
  void* value_of(size_t index);

  Geometry geometry_;
  std::vector<void*> values_;
};

}  // namespace reprise::cuda
