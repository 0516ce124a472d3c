#pragma once

#include <span>
#include <string>

namespace reprise {

struct SourceFile {
  const char* name;
  const char* contents;
};

/// A file that holds a kernel's template, that template's name, and the code after it. That defines
/// the entry point, as RP_ENTRY, and keeps all else in a namespace of the same name.
struct KernelSource {
  std::string file, kernel, generated;
};

struct NamedSource {
  const KernelSource& source;
  std::string entry;
};

/// Compiles kernels of one file, which may include any of `files`, with NVRTC. Needs no GPU.
std::string compile_cubin(std::span<const NamedSource> kernels, std::span<const SourceFile> files,
                          int architecture);

}  // namespace reprise
