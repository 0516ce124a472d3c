#include "runtime/cuda/nvrtc.h"

#include <dlfcn.h>
#include <nvrtc.h>

#include "runtime/cuda/driver.h"
#include "runtime/jit/arch.h"
#include "runtime/support/error.h"
#include "runtime/support/interruption.h"
#include "runtime/support/log.h"

namespace reprise {
namespace {

/// NVRTC 13.0 looks for its other half only on the system's path, where a wheel's is not.
SharedLibrary with_builtins(SharedLibrary library) {
  int major = 0;
  int minor = 0;
  const auto version = reinterpret_cast<decltype(&nvrtcVersion)>(library.symbol("nvrtcVersion"));
  Dl_info found{};
  if (version(&major, &minor) == NVRTC_SUCCESS &&
      dladdr(reinterpret_cast<void*>(version), &found) != 0) {
    const std::string_view path = found.dli_fname;
    const std::string_view folder = path.substr(0, path.rfind('/') + 1);
    dlopen(text("{}libnvrtc-builtins.so.{}.{}", folder, major, minor).c_str(), RTLD_LAZY);
  }
  return library;
}

const SharedLibrary& nvrtc() {
  static const SharedLibrary library = with_builtins(cuda::toolkit_library("libnvrtc.so.13"));
  return library;
}

void check_nvrtc(nvrtcResult result, const char* call) {
  require(result == NVRTC_SUCCESS,
          result == NVRTC_ERROR_OUT_OF_MEMORY ? Status::kOutOfMemory : Status::kInternal,
          "{} failed: {}", call, RP_SYMBOL(nvrtc(), nvrtcGetErrorString)(result));
}

#define RP_NVRTC(function, ...)                                                              \
  unless_exiting([&] { check_nvrtc(RP_SYMBOL(nvrtc(), function)(__VA_ARGS__), #function); }, \
                 ExitGuard::Work::kHost)

/// NVRTC calls this between the steps of a compilation, which it gives up if the answer is 1.
int should_give_up(void* stop_test, void* /*reserved*/) {
  constexpr int kStepsWithNewStatics = 256;  // it makes them all in its first compilation
  static std::atomic<uint64_t> steps = 0;
  if (steps++ < kStepsWithNewStatics) outrank_exit_handlers();
  return (*static_cast<StopTest*>(stop_test))() ? 1 : 0;
}

/// False if the source is wrong.
bool compile(nvrtcProgram program, const std::vector<const char*>& options) {
  StopTest is_stopped = [test = Interruptible::current()] {
    return is_exiting() || (test != nullptr && (*test)());
  };
  RP_NVRTC(nvrtcSetFlowCallback, program, should_give_up, &is_stopped);
  const nvrtcResult result = RP_SYMBOL(nvrtc(), nvrtcCompileProgram)(
      program, static_cast<int>(options.size()), options.data());
  require(!is_stopped(), Status::kCancelled, "the compilation was cut short");
  if (result == NVRTC_ERROR_OUT_OF_MEMORY) check_nvrtc(result, "nvrtcCompileProgram");
  return result == NVRTC_SUCCESS;
}

std::string log_of(nvrtcProgram program) {
  size_t size = 0;
  RP_NVRTC(nvrtcGetProgramLogSize, program, &size);
  std::string log(size, '\0');
  RP_NVRTC(nvrtcGetProgramLog, program, log.data());
  log.resize(log.find('\0'));
  return log;
}

}  // namespace

cuda::Compilation cuda::run_nvrtc(const SourceFile& main, std::span<const SourceFile> headers,
                                  int architecture, const std::vector<std::string>& flags) {
  const ExitGuard until_done(ExitGuard::Work::kHost);
  std::vector<const char*> names;
  std::vector<const char*> contents;
  for (const SourceFile& file : headers) {
    names.push_back(file.name);
    contents.push_back(file.contents);
  }
  nvrtcProgram created = nullptr;
  RP_NVRTC(nvrtcCreateProgram, &created, main.contents, main.name, static_cast<int>(names.size()),
           contents.data(), names.data());
  const Owned<nvrtcProgram> program(
      created, [](nvrtcProgram owned) { RP_SYMBOL(nvrtc(), nvrtcDestroyProgram)(&owned); });

  const std::string target = text("--gpu-architecture=sm_{}{}", architecture,
                                  arch_spec(architecture).has_wgmma ? "a" : "");
  // NVRTC's own disk cache would start the driver, and ours comes first anyway.
  std::vector<const char*> options{target.c_str(), "--no-cache"};
  for (const std::string& flag : flags) options.push_back(flag.c_str());
  const bool has_compiled = compile(program, options);
  Compilation compilation{.log = log_of(program)};
  if (!has_compiled) return compilation;
  compilation.created_pch = RP_SYMBOL(nvrtc(), nvrtcGetPCHCreateStatus)(program) == NVRTC_SUCCESS;
  size_t size = 0;
  RP_NVRTC(nvrtcGetCUBINSize, program, &size);
  compilation.cubin.resize(size);
  RP_NVRTC(nvrtcGetCUBIN, program, compilation.cubin.data());
  return compilation;
}

std::string cuda::nvrtc_version() {
  int major = 0;
  int minor = 0;
  RP_NVRTC(nvrtcVersion, &major, &minor);
  return text("{}.{}", major, minor);
}

std::vector<int> cuda::nvrtc_architectures() {
  int count = 0;
  RP_NVRTC(nvrtcGetNumSupportedArchs, &count);
  std::vector<int> architectures(count);
  RP_NVRTC(nvrtcGetSupportedArchs, architectures.data());
  return architectures;
}

std::string compile_cubin(std::span<const NamedSource> kernels, std::span<const SourceFile> files,
                          int architecture) {
  const KernelSource& source = kernels.front().source;
  log(LogLevel::kDebug, "compiling {} for sm_{}", source.file, architecture);
  std::string main = text("#include \"{}\"\n", source.file);
  for (const NamedSource& kernel : kernels)
    main +=
        text("#define RP_ENTRY {}\n{}\n#undef RP_ENTRY\n", kernel.entry, kernel.source.generated);
  cuda::Compilation made =
      cuda::run_nvrtc({source.kernel.c_str(), main.c_str()}, files, architecture,
                      {"--std=c++20", "--device-as-default-execution-space", "--minimal"});
  require(!made.cubin.empty(), Status::kInternal, "NVRTC could not compile {}:\n{}\nwith:\n{}",
          source.file, made.log, main);
  if (!made.log.empty()) log(LogLevel::kDebug, "NVRTC on {}:\n{}", source.file, made.log);
  return std::move(made.cubin);
}

}  // namespace reprise
