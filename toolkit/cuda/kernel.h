#pragma once

#include "runtime/cuda/explicit_graph.h"
#include "runtime/cuda/gpu_stream.h"
#include "runtime/devices/array.h"

namespace reprise::cuda {

/// A function of a cubin, loaded on one GPU. Thread-safe.
class Kernel {
 public:
  /// Fails with kInvalidArgument if the cubin has no such function.
  Kernel(Processor& gpu, const std::string& cubin, std::string name);

  Processor& gpu;
  const std::string name;

 private:
  friend class KernelCall;
  struct Module;
  Kernel(Processor& gpu, const std::shared_ptr<const Module>& module, std::string&& name);
  int attribute(CUfunction_attribute which) const;

  Lease module_;
  CUfunction function_ = nullptr;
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
    bool starts_early = false;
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
