#pragma once

#include <span>
#include <string>

namespace reprise {

struct SourceFile {
  const char* name;
  const char* contents;
};

/// A file that holds a kernel's template, and the code after it that defines the entry point.
struct KernelSource {
  std::string file, entry, generated;
};

/// Compiles `source`, which may include any of `files`, with NVRTC. Needs no GPU.
std::string compile_cubin(const KernelSource& source, std::span<const SourceFile> files,
                          int architecture);

}  // namespace reprise
