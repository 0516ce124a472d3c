#include "reprise/opengl.h"

#include "api/arrays.h"
#include "toolkit/cuda/gl_resource.h"

using namespace reprise;
using api::given;
using cuda::GlResource;

struct rp_gl_resource {
  GlResource resource;
};

namespace {

rp_status register_resource(rp_device* device, uint32_t name, std::optional<unsigned> target,
                            rp_gl_access access, rp_gl_resource** resource) {
  return api::produce(resource, "resource", [&] {
    require(static_cast<unsigned>(access) <= RP_GL_WRITE, Status::kInvalidArgument,
            "{} is not an rp_gl_access", static_cast<int>(access));
    return new rp_gl_resource{
        {api::device_of(device), name, target, static_cast<GlResource::Access>(access)}};
  });
}

}  // namespace

rp_status rp_gl_register_buffer(rp_device* device, uint32_t buffer, rp_gl_access access,
                                rp_gl_resource** resource) {
  return register_resource(device, buffer, std::nullopt, access, resource);
}

rp_status rp_gl_register_texture(rp_device* device, uint32_t texture, uint32_t target,
                                 rp_gl_access access, rp_gl_resource** resource) {
  return register_resource(device, texture, target, access, resource);
}

void rp_gl_release(rp_gl_resource* resource) { delete resource; }

rp_status rp_gl_map(rp_gl_resource* resource, rp_dtype dtype, size_t rank, const int64_t* shape,
                    rp_stream* stream, rp_array** array) {
  return api::produce(array, "array", [&] {
    GlResource& own = given(resource, "resource").resource;
    return api::handle_of(
        own.map(api::dtype_of(dtype), api::dims_of(shape, rank, "shape"), api::stream_of(stream)));
  });
}

rp_status rp_gl_unmap(rp_gl_resource* resource, rp_stream* stream) {
  return api::guarded([&] { given(resource, "resource").resource.unmap(api::stream_of(stream)); });
}
