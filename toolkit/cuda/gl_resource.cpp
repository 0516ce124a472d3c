#include "toolkit/cuda/gl_resource.h"

#ifdef REPRISE_OPENGL
#include <cudaGL.h>
#endif

#include "runtime/support/error.h"
#include "runtime/support/log.h"
#include "toolkit/submission.h"

namespace reprise::cuda {
namespace {

constexpr Status kInvalid = Status::kInvalidArgument;

#ifdef REPRISE_OPENGL
CUgraphicsResource register_with_cuda(unsigned name, std::optional<unsigned> target,
                                      unsigned flags) {
  require(!target || *target == GL_TEXTURE_2D || *target == GL_TEXTURE_RECTANGLE, kInvalid,
          "a texture's target must be GL_TEXTURE_2D or GL_TEXTURE_RECTANGLE");
  CUgraphicsResource made = nullptr;
  const CUresult result = target ? RP_DRIVER(cuGraphicsGLRegisterImage)(&made, name, *target, flags)
                                 : RP_DRIVER(cuGraphicsGLRegisterBuffer)(&made, name, flags);
  // Without a context the driver's error is the one that otherwise means a lost device.
  require(result == CUDA_SUCCESS || result == CUDA_ERROR_OUT_OF_MEMORY, kInvalid,
          "CUDA cannot use the {} {}. It needs storage{}, in an OpenGL context on this GPU that is "
          "current on this thread",
          target ? "texture" : "buffer", name, target ? " of 1, 2 or 4 channels" : "");
  check(result, "registering with CUDA");
  return made;
}
#else
CUgraphicsResource register_with_cuda(unsigned /*name*/, std::optional<unsigned> /*target*/,
                                      unsigned /*flags*/) {
  fail(Status::kUnsupported, "this build of Reprise was made without REPRISE_OPENGL");
}
#endif

size_t channel_bytes(CUarray_format format) {
  const auto is_in = [&](CUarray_format first, CUarray_format last) {
    return format >= first && format <= last;
  };
  if (is_in(CU_AD_FORMAT_UNORM_INT8X1, CU_AD_FORMAT_UNORM_INT8X4) ||
      is_in(CU_AD_FORMAT_SNORM_INT8X1, CU_AD_FORMAT_SNORM_INT8X4))
    return 1;
  if (is_in(CU_AD_FORMAT_UNORM_INT16X1, CU_AD_FORMAT_UNORM_INT16X4) ||
      is_in(CU_AD_FORMAT_SNORM_INT16X1, CU_AD_FORMAT_SNORM_INT16X4))
    return 2;
  switch (format) {
    case CU_AD_FORMAT_UNSIGNED_INT8:
    case CU_AD_FORMAT_SIGNED_INT8: return 1;
    case CU_AD_FORMAT_UNSIGNED_INT16:
    case CU_AD_FORMAT_SIGNED_INT16:
    case CU_AD_FORMAT_HALF: return 2;
    case CU_AD_FORMAT_UNSIGNED_INT32:
    case CU_AD_FORMAT_SIGNED_INT32:
    case CU_AD_FORMAT_FLOAT: return 4;
    default: fail(Status::kUnsupported, "the texture's format is packed or compressed");
  }
}

void require_live(const reprise::Stream& stream) {
  require(!stream.is_capturing(), kInvalid,
          "mapping and unmapping cannot be captured; do them round each launch");
}

}  // namespace

GlResource::GlResource(Device& gpu, unsigned name, std::optional<unsigned> texture_target,
                       Access access)
    : gpu_(gpu), is_texture_(texture_target.has_value()), access_(access) {
  require_gpu(gpu, "OpenGL interop");
  const OnGpu current(gpu);
  handle_ = register_with_cuda(name, texture_target, static_cast<unsigned>(access));
  owned_ = RP_OWN(driver(), handle_, cuGraphicsUnregisterResource);
}

GlResource::~GlResource() {
  const OnGpu current(gpu_);
  try {
    if (is_mapped_) unmap(nullptr);
    if (storage_) storage_->lease.lead(Device::cpu().default_stream());
  } catch (const std::exception& error) {
    log(LogLevel::kDebug, "an OpenGL resource could not be unmapped: {}", error.what());
  }
  owned_ = {};
}

Array GlResource::map(DType dtype, const Dims& shape, reprise::Stream* stream) {
  require(!is_mapped_, kInvalid, "the resource is already mapped");
  require(dtype != DType::kString, Status::kUnsupported, "an array cannot hold strings");
  const int64_t bytes = element_count(shape) * size_of(dtype);
  Submission work(stream, gpu_);
  require_live(work.stream());
  const OnGpu current(gpu_);
  if (storage_) storage_->lease.lead(work.stream());
  RP_CUDA(cuGraphicsMapResources, 1, &handle_, handle_of(work.stream()));
  try {
    is_texture_ ? open_texture(bytes, work.stream()) : open_buffer(bytes);
  } catch (...) {
    RP_DRIVER(cuGraphicsUnmapResources)(1, &handle_, handle_of(work.stream()));
    throw;
  }
  is_mapped_ = true;
  storage_->access = Storage::Access::kOpen;
  storage_->use_on(work.stream());
  work.finish();
  return {storage_, storage_->bytes.data(), dtype,
          shape,    dense_strides(shape),   access_ == Access::kRead};
}

void GlResource::open_buffer(int64_t bytes) {
  CUdeviceptr address = 0;
  size_t size = 0;
  RP_CUDA(cuGraphicsResourceGetMappedPointer, &address, &size, handle_);
  require(static_cast<size_t>(bytes) <= size, kInvalid,
          "the array needs {} bytes, but the buffer has {}", bytes, size);
  const std::span memory(static_cast<std::byte*>(as_pointer(address)), size);
  if (!storage_ || storage_->bytes.data() != memory.data() || storage_->bytes.size() != size)
    storage_ = std::make_shared<Storage>(gpu_, MemoryKind::kDevice, memory, nullptr);
}

// A texture's own layout is not linear, so only copies and texture fetches reach it.
void GlResource::open_texture(int64_t bytes, reprise::Stream& stream) {
  RP_CUDA(cuGraphicsSubResourceGetMappedArray, &texels_, handle_, 0, 0);
  CUDA_ARRAY_DESCRIPTOR layout{};
  RP_CUDA(cuArrayGetDescriptor, &layout, texels_);
  rows_ = layout.Height;
  const size_t size = rows_ * layout.Width * layout.NumChannels * channel_bytes(layout.Format);
  require(static_cast<size_t>(bytes) == size, kInvalid,
          "the array has {} bytes, but the texture's {} x {} x {} channels have {}", bytes, rows_,
          layout.Width, layout.NumChannels, size);
  if (!storage_ || storage_->bytes.size() != size)
    storage_ = Array::allocate(gpu_.default_pool(), DType::kUInt8, {bytes}, &stream).storage;
  if (access_ != Access::kWrite) copy_texture(false, stream);
}

void GlResource::copy_texture(bool to_texture, const reprise::Stream& stream) const {
  CUDA_MEMCPY2D copy{};
  copy.srcMemoryType = to_texture ? CU_MEMORYTYPE_DEVICE : CU_MEMORYTYPE_ARRAY;
  copy.dstMemoryType = to_texture ? CU_MEMORYTYPE_ARRAY : CU_MEMORYTYPE_DEVICE;
  (to_texture ? copy.dstArray : copy.srcArray) = texels_;
  (to_texture ? copy.srcDevice : copy.dstDevice) = as_address(storage_->bytes.data());
  copy.WidthInBytes = copy.srcPitch = copy.dstPitch = storage_->bytes.size() / rows_;
  copy.Height = rows_;
  RP_CUDA(cuMemcpy2DAsync, &copy, handle_of(stream));
}

void GlResource::unmap(reprise::Stream* stream) {
  require(is_mapped_, kInvalid, "the resource is not mapped");
  Submission work(stream, gpu_);
  require_live(work.stream());
  const OnGpu current(gpu_);
  storage_->lease.lead(work.stream());
  storage_->use_on(work.stream());
  storage_->access = Storage::Access::kClosed;
  is_mapped_ = false;
  if (is_texture_ && access_ != Access::kRead) copy_texture(true, work.stream());
  RP_CUDA(cuGraphicsUnmapResources, 1, &handle_, handle_of(work.stream()));
  work.finish();
}

}  // namespace reprise::cuda
