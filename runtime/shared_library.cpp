#include "runtime/shared_library.h"

#include <dlfcn.h>

#include "runtime/error.h"

namespace reprise {

SharedLibrary::SharedLibrary(const char* file, const std::vector<std::string>& folders)
    : file_(file), handle_(dlopen(file, RTLD_LAZY)) {
  const std::string reason =
      handle_ == nullptr ? dlerror() : "";  // NOLINT(concurrency-mt-unsafe): it is per thread
  for (const std::string& folder : folders) {
    if (handle_ == nullptr) handle_ = dlopen((folder + "/" + file).c_str(), RTLD_LAZY);
  }
  require(handle_ != nullptr, Status::kNoDevice, "cannot load {}", reason);
}

void* SharedLibrary::symbol(const char* name) const {
  void* address = dlsym(handle_, name);
  require(address != nullptr, Status::kNoDevice, "{} has no {}; CUDA 13 or later is needed", file_,
          name);
  return address;
}

}  // namespace reprise
