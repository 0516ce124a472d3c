// The extension reprise._core, and the calls that need no model.
#include <nanobind/stl/string.h>
#include <reprise/device.h>

#include <cstring>

#include "handles.h"

namespace reprise::python {

void bind_devices(nb::module_& module);
void bind_tensors(nb::module_& module);
void bind_models(nb::module_& module);
void bind_generation(nb::module_& module);
void bind_kernels(nb::module_& module);
void bind_graphs(nb::module_& module);

nb::str to_str(std::string_view text) {
  PyObject* decoded = PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "surrogateescape");
  if (decoded == nullptr) throw nb::python_error();
  return nb::steal<nb::str>(decoded);
}

const char* c_text(const std::string& text) {
  require(text.find('\0') == std::string::npos, "a string may not hold the character NUL");
  return text.c_str();
}

const char* c_text(const nb::bytes& text) {
  require(std::strlen(text.c_str()) == text.size(),
          "a path or an option may not hold the character NUL");
  return text.c_str();
}

void Callback::call(void* function) {
  with_gil([callable = static_cast<PyObject*>(function)] {
    if (!nb::steal(PyObject_CallNoArgs(callable)).is_valid()) PyErr_WriteUnraisable(callable);
  });
}

void Callback::release(void* function) {
  with_gil([&] { nb::handle(static_cast<PyObject*>(function)).dec_ref(); });
}

namespace {

void raise_failure(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Failure& failure) {
    const nb::object type = nb::module_::import_("reprise.errors")
                                .attr("_for_status")(static_cast<int>(failure.status));
    PyErr_SetObject(type.ptr(), to_str(failure.what()).ptr());
  }
}

void set_log_level(const std::string& level) {
  const std::pair<const char*, rp_log_level> levels[] = {{"debug", RP_LOG_DEBUG},
                                                         {"progress", RP_LOG_PROGRESS},
                                                         {"info", RP_LOG_INFO},
                                                         {"warning", RP_LOG_WARNING}};
  for (const auto& [name, value] : levels) {
    if (level == name) return rp_set_log_callback(value, nullptr, nullptr);
  }
  require(false, "the level must be one of debug, progress, info, warning");
}

void bind_library(nb::module_& module) {
  module.def("version", rp_version);
  module.def("set_log_level", set_log_level, "level"_a,
             "The least level that goes to stderr: debug, progress, info or warning.");
  module.def(
      "set_thread_count", [](int count) { check(rp_set_thread_count(count)); }, "count"_a, kBlocks,
      "Threads for CPU kernels, weight packing and compilation; 0 is one for each core.");
  module.def("thread_count", rp_thread_count);
  module.def("gpu_count", rp_gpu_count, kBlocks,
             "0 where there is no GPU, no driver, or no CUDA in this build.");
  module.def("devices_json", [] { return text_from(rp_devices_report).value(); });
  module.def(
      "inspect_json",
      [](const nb::bytes& path) { return text_from(rp_inspect, c_text(path)).value(); }, "path"_a);
  module.def(
      "external_files_json",
      [](const nb::bytes& path) { return text_from(rp_external_files, c_text(path)).value(); },
      "path"_a);
}

}  // namespace
}  // namespace reprise::python

NB_MODULE(_core, module) {
  using namespace reprise::python;
  // A tensor that another library holds at exit is no leak of ours.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(raise_failure);
  bind_library(module);
  bind_devices(module);
  bind_tensors(module);
  bind_models(module);
  bind_generation(module);
  bind_kernels(module);
  bind_graphs(module);
}
