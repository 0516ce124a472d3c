#pragma once

#include "runtime/cuda/gpu_stream.h"
#include "runtime/devices/array.h"

namespace reprise::cuda {

/// An OpenGL buffer or texture that CUDA knows. OpenGL's context must be current for every call.
class GlResource {
 public:
  /// The values are those of rp_gl_access, and of the driver's flags.
  enum class Access { kReadWrite, kRead, kWrite };

  /// `name` is a buffer's if there is no `texture_target`.
  GlResource(Device& gpu, unsigned name, std::optional<unsigned> texture_target, Access access);
  GlResource(const GlResource&) = delete;
  GlResource& operator=(const GlResource&) = delete;
  ~GlResource();

  /// A null stream blocks. Each mapping gives the same storage, unless the buffer has moved, so a
  /// graph that was built on one mapping serves the next.
  Array map(DType dtype, const Dims& shape, reprise::Stream* stream);
  void unmap(reprise::Stream* stream);

 private:
  void open_buffer(int64_t bytes);
  void open_texture(int64_t bytes, reprise::Stream& stream);
  void copy_texture(bool to_texture, const reprise::Stream& stream) const;

  Device& gpu_;
  bool is_texture_;
  Access access_;
  CUgraphicsResource handle_ = nullptr;
  Owned<CUgraphicsResource> owned_;
  bool is_mapped_ = false;
  std::shared_ptr<Storage> storage_;
  CUarray texels_ = nullptr;
  size_t rows_ = 0;
};

}  // namespace reprise::cuda
