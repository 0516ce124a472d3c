#include "runtime/support/shared_library.h"

#include <dlfcn.h>

#include "runtime/support/error.h"
#include "runtime/support/exit.h"

namespace reprise {
namespace {

void* open_library(const char* file, const std::vector<std::string>& folders) {
  void* handle = dlopen(file, RTLD_LAZY);
  const std::string reason =
      handle == nullptr ? dlerror() : "";  // NOLINT(concurrency-mt-unsafe): it is per thread
  for (const std::string& folder : folders) {
    if (handle == nullptr) handle = dlopen((folder + "/" + file).c_str(), RTLD_LAZY);
  }
  require(handle != nullptr, Status::kNoDevice, "cannot load {}", reason);
  outrank_exit_handlers();
  return handle;
}

}  // namespace

SharedLibrary::SharedLibrary(const char* file, const std::vector<std::string>& folders)
    : file_(file),
      handle_(unless_exiting([&] { return open_library(file, folders); }, ExitGuard::Work::kHost)) {
}

void* SharedLibrary::symbol(const char* name) const {
  void* address = dlsym(handle_, name);
  require(address != nullptr, Status::kNoDevice, "{} has no {}; CUDA 13 or later is needed", file_,
          name);
  return address;
}

}  // namespace reprise
