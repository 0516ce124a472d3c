// Calls into the CUDA driver, and ownership of its handles.
#pragma once

#include <cuda.h>

#include <utility>

#include "runtime/support/exit.h"
#include "runtime/support/shared_library.h"

namespace reprise::cuda {

const SharedLibrary& driver();
/// Opens NVRTC, cuBLASLt or cuDNN from where the system finds it, or else from a toolkit's folder.
SharedLibrary toolkit_library(const char* file);
void check(CUresult result, const char* call);
/// Whether the context is lost, so that only a new process can use the GPU.
bool is_fatal(CUresult result);

/// Once the process is exiting, the result is that of a driver which has shut down.
template <class... Parameters>
auto exit_guarded(CUresult (*function)(Parameters...)) {
  return [function](Parameters... arguments) {
    const ExitGuard guard;
    return guard ? function(arguments...) : CUDA_ERROR_DEINITIALIZED;
  };
}

#define RP_DRIVER(function) \
  ::reprise::cuda::exit_guarded(RP_SYMBOL(::reprise::cuda::driver(), function))
#define RP_CUDA(function, ...) ::reprise::cuda::check(RP_DRIVER(function)(__VA_ARGS__), #function)

/// Owns a handle of any NVIDIA library.
template <class Handle>
class Owned {
 public:
  using Release = void (*)(Handle);

  Owned() = default;
  Owned(Handle handle, Release release) : handle_(handle), release_(release) {}
  Owned(Owned&& other) noexcept
      : handle_(other.handle_), release_(std::exchange(other.release_, nullptr)) {}
  Owned& operator=(Owned other) noexcept {
    std::swap(handle_, other.handle_);
    std::swap(release_, other.release_);
    return *this;
  }
  ~Owned() {
    if (release_ == nullptr) return;
    if (const ExitGuard guard; guard) release_(handle_);
  }

  operator Handle() const { return handle_; }  // NOLINT(google-explicit-constructor)
  /// Leaves the handle unreleased.
  void forget() { release_ = nullptr; }

 private:
  Handle handle_{};
  Release release_ = nullptr;
};

/// Takes ownership of `handle`, which `library`'s function `release` frees.
#define RP_OWN(library, handle, release)    \
  ::reprise::cuda::Owned<decltype(handle)>( \
      handle, [](decltype(handle) owned) { RP_SYMBOL(library, release)(owned); })

using Stream = Owned<CUstream>;
using Event = Owned<CUevent>;

CUcontext current_context();
Stream make_stream(int priority = 0);
Event make_event(unsigned flags = CU_EVENT_DISABLE_TIMING);
/// Host memory that kernels reach at the same address.
Owned<void*> allocate_mapped(size_t bytes);

inline void* as_pointer(CUdeviceptr address) {
  return reinterpret_cast<void*>(address);
}  // NOLINT(performance-no-int-to-ptr)
inline CUdeviceptr as_address(const void* pointer) {
  return reinterpret_cast<CUdeviceptr>(pointer);
}

/// A device's primary context, which the host program's own CUDA code shares.
class Context {
 public:
  explicit Context(int ordinal);

  /// Makes the context current on this thread while it lives. The thread may then allocate and
  /// wait, even while the host program is capturing some stream.
  class [[nodiscard]] Scope {
   public:
    explicit Scope(const Context& context);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

   private:
    CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
  };

  int attribute(CUdevice_attribute which) const;
  std::string name() const;

 private:
  Owned<CUdevice> device_;
  CUcontext context_ = nullptr;
};

}  // namespace reprise::cuda
