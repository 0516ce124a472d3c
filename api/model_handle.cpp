#include "api/boundary.h"
#include "runtime/support/escape.h"

namespace reprise::api {
namespace {

/// C would cut a name short at a zero byte, and so take it for another.
const char* c_name(const std::string& name) {
  if (name.find('\0') != std::string::npos)
    fail(Status::kUnsupported, "the name '{}' holds a zero byte", escaped(name));
  return name.c_str();
}

std::vector<rp_value_info> describe(const std::vector<Port>& ports, rp_model& handle) {
  std::vector<rp_value_info> infos;
  for (const Port& port : ports) {
    std::vector<const char*>& names = handle.dim_names.emplace_back();
    for (const std::string& name : port.dim_names) names.push_back(c_name(name));
    infos.push_back(
        {c_name(port.name), port.dtype ? static_cast<rp_dtype>(*port.dtype) : RP_UNDEFINED,
         port.dims ? std::ssize(*port.dims) : -1, port.dims ? port.dims->data() : nullptr,
         names.data(), static_cast<rp_kind>(port.kind), port.is_optional ? 1 : 0,
         port.key_dtype ? static_cast<rp_dtype>(*port.key_dtype) : RP_UNDEFINED});
  }
  return infos;
}

}  // namespace

std::unique_ptr<rp_model> make_handle(std::shared_ptr<Model> model) {
  auto handle = std::make_unique<rp_model>();
  handle->model = std::move(model);
  handle->inputs = describe(handle->model->file().inputs, *handle);
  handle->outputs = describe(handle->model->file().outputs, *handle);
  handle->overridable = describe(handle->model->file().overridable, *handle);
  for (const auto& [key, value] : handle->model->file().metadata) c_name(key);
  return handle;
}

}  // namespace reprise::api
