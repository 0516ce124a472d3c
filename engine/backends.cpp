#include "engine/backends.h"

#include <dlfcn.h>

#include <algorithm>
#include <filesystem>
#include <set>

#include "loaders/kernel_manifest.h"
#include "runtime/support/error.h"
#include "runtime/support/shared_library.h"

namespace reprise {
namespace {

/// Beside the file that holds this code.
std::filesystem::path cutlass_path() {
  Dl_info self{};
  require(dladdr(reinterpret_cast<void*>(&cutlass_path), &self) != 0, Status::kInternal,
          "the library cannot find its own file");
  return std::filesystem::absolute(self.dli_fname).replace_filename("libreprise_cutlass.so");
}

const CutlassPlugin* open_cutlass() {
  static const std::string path = cutlass_path();
  std::error_code ignored;
  if (!std::filesystem::exists(path, ignored)) return nullptr;
  try {
    static const SharedLibrary library(path.c_str());
    const CutlassPlugin* plugin = RP_SYMBOL(library, reprise_cutlass_plugin)();
    require(plugin->interface_version == kCutlassInterfaceVersion, Status::kUnsupported,
            "{} is from another version of Reprise", path);
    return plugin;
  } catch (const Error& error) {
    fail(Status::kUnsupported, "the CUTLASS backend must be rebuilt or removed: {}", error.what());
  }
}

void require_installed(const std::string& backend, const ExternalKernels& installed) {
  const std::map<std::string, const char*> remedies{
      {"cutlass",
       "pip install nvidia-cutlass, build with -DREPRISE_CUTLASS=ON, and keep "
       "libreprise_cutlass.so beside libreprise.so"},
      {"triton",
       "pip install triton, run backends/from_triton.py DIR, and give DIR/manifest.json as a "
       "manifest (--manifest)"},
      {"cute",
       "pip install nvidia-cutlass-dsl, run backends/from_cute.py DIR, and give DIR/manifest.json "
       "as a manifest (--manifest)"},
      {"external", "give a manifest of your own cubins (--manifest); see docs/backends.md"}};
  const auto remedy = remedies.find(backend);
  if (remedy == remedies.end()) return;
  const bool is_installed = backend == "cutlass"
                                ? installed.cutlass != nullptr
                                : std::ranges::any_of(installed.cubins, [&](const auto& kernel) {
                                    return kernel->backend == backend;
                                  });
  require(is_installed, Status::kUnsupported, "the backend {} is not installed: {}", backend,
          remedy->second);
}

}  // namespace

std::shared_ptr<const ExternalKernels> load_external_kernels(const Options& options) {
  auto installed = std::make_shared<ExternalKernels>();
  installed->cutlass = open_cutlass();
  std::set<std::string> seen;
  for (const std::string& path : options.manifests) {
    for (CubinKernel& kernel : read_kernel_manifest(path)) {
      if (seen.insert(kernel.backend + "/" + kernel.name).second)
        installed->cubins.push_back(std::make_shared<const CubinKernel>(std::move(kernel)));
    }
  }
  for (const std::string& name : options.backends)
    require_installed(name.substr(0, name.find('/')), *installed);
  return installed;
}

}  // namespace reprise
