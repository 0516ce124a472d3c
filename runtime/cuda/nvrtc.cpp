#include <nvrtc.h>

#include <algorithm>
#include <array>

#include "runtime/cuda/driver.h"
#include "runtime/error.h"
#include "runtime/kernel_cache.h"
#include "runtime/log.h"

namespace reprise {
namespace {

const SharedLibrary& nvrtc() {
  static const SharedLibrary library("libnvrtc.so.13", cuda::toolkit_folders());
  return library;
}

void check(nvrtcResult result, const char* call) {
  require(result == NVRTC_SUCCESS,
          result == NVRTC_ERROR_OUT_OF_MEMORY ? Status::kOutOfMemory : Status::kInternal,
          "{} failed: {}", call, RP_SYMBOL(nvrtc(), nvrtcGetErrorString)(result));
}

#define RP_NVRTC(function, ...) check(RP_SYMBOL(nvrtc(), function)(__VA_ARGS__), #function)

std::string log_of(nvrtcProgram program) {
  size_t size = 0;
  RP_NVRTC(nvrtcGetProgramLogSize, program, &size);
  std::string log(size, '\0');
  RP_NVRTC(nvrtcGetProgramLog, program, log.data());
  log.resize(log.find('\0'));
  return log;
}

}  // namespace

std::string compile_cubin(const KernelSource& source, std::span<const SourceFile> files,
                          int architecture) {
  std::vector<const char*> names{"generated.h"};
  std::vector<const char*> contents{source.generated.c_str()};
  for (const SourceFile& file : files) {
    names.push_back(file.name);
    contents.push_back(file.contents);
  }
  nvrtcProgram created = nullptr;
  const std::string main = text("#include \"{}\"\n", source.file);
  RP_NVRTC(nvrtcCreateProgram, &created, main.c_str(), source.entry.c_str(),
           static_cast<int>(names.size()), contents.data(), names.data());
  const cuda::Owned<nvrtcProgram> program(
      created, [](nvrtcProgram owned) { RP_SYMBOL(nvrtc(), nvrtcDestroyProgram)(&owned); });

  const std::string target =
      text("--gpu-architecture=sm_{}{}", architecture, architecture == 90 ? "a" : "");
  // NVRTC's own disk cache would start the driver, and ours comes first anyway.
  const std::array options{target.c_str(), "--std=c++20", "--device-as-default-execution-space",
                           "--minimal", "--no-cache"};
  if (RP_SYMBOL(nvrtc(), nvrtcCompileProgram)(program, options.size(), options.data()) !=
      NVRTC_SUCCESS) {
    fail(Status::kInternal, "NVRTC could not compile {}:\n{}\ngenerated.h was:\n{}", source.file,
         log_of(program), source.generated);
  }
  size_t size = 0;
  RP_NVRTC(nvrtcGetCUBINSize, program, &size);
  std::string cubin(size, '\0');
  RP_NVRTC(nvrtcGetCUBIN, program, cubin.data());
  if (const std::string remarks = log_of(program); !remarks.empty())
    log(LogLevel::kDebug, "NVRTC on {}:\n{}", source.file, remarks);
  return cubin;
}

}  // namespace reprise
