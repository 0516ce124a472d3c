#pragma once

#include <span>
#include <string>

namespace reprise {

struct SourceFile {
  const char* name;
  const char* contents;
};

/// A kernel is a file with one entry point, and the header "generated.h" that specialises it.
struct KernelSource {
  std::string file, entry, generated;
};

/// Compiles `source`, which may include any of `files`, with NVRTC. Needs no GPU.
std::string compile_cubin(const KernelSource& source, std::span<const SourceFile> files,
                          int architecture);

}  // namespace reprise
