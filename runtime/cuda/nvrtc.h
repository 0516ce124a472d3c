#pragma once

#include <vector>

#include "runtime/jit/kernel_source.h"

namespace reprise::cuda {

struct Compilation {
  std::string cubin;  // empty if the source is wrong
  std::string log;
  bool created_pch = false;
};

/// `architecture` is 90 for sm_90. Needs no GPU.
Compilation run_nvrtc(const SourceFile& main, std::span<const SourceFile> headers, int architecture,
                      const std::vector<std::string>& flags);
std::string nvrtc_version();
/// Those that it can compile for.
std::vector<int> nvrtc_architectures();

}  // namespace reprise::cuda
