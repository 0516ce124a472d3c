#pragma once

#include "runtime/jit/kernel_source.h"
#include "runtime/tensors/dtype.h"

namespace reprise {

/// Writes the Config of a kernel, and an entry point for the two. ops/device/kernel.h says what a
/// kernel looks like. No text from a model gets in.
class ConfigWriter {
 public:
  void constant(std::string_view name, int64_t value);
  void flag(std::string_view name, bool value);
  void alias(std::string_view name, DType dtype);
  /// Any other member.
  void declare(std::string_view code) { members_.append(code); }

  /// For the template `kernel`, in `file`.
  KernelSource source(std::string_view file, std::string_view kernel, size_t tensor_maps = 0) const;

 private:
  std::string members_;
};

}  // namespace reprise
