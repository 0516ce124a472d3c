// The classes under reprise.Model.
#include <nanobind/stl/optional.h>
#include <reprise/batching.h>
#include <reprise/verify.h>

#include "runner.h"

namespace reprise::python {

Handle<rp_options> make_options(const Options& options, const Pool* pool) {
  Handle<rp_options> made = make(rp_options_release, rp_options_create);
  for (const auto& [key, value] : options)
    check(rp_options_set(made.get(), c_text(key), c_text(value)));
  if (pool != nullptr) check(rp_options_set_pool(made.get(), pool->handle.get()));
  return made;
}

Model::Model(Handle<rp_model> loaded, const Pool* results)
    : handle(std::move(loaded)),
      device(device_named(rp_model_device(handle.get()))),
      pool(results != nullptr ? results->handle : own(pool_of(device), rp_pool_release)) {
  for (size_t index = 0; index < rp_model_output_count(handle.get()); ++index)
    output_names.push_back(to_str(rp_model_output(handle.get(), index)->name));
}

namespace {

/// The arguments of reprise.ValueInfo.
using Declaration = nb::typed<nb::tuple, nb::any, nb::ellipsis>;

Declaration declaration_of(const rp_value_info& info) {
  nb::list dims;
  for (int64_t axis = 0; axis < info.rank; ++axis) {
    if (info.dims[axis] >= 0) {
      dims.append(info.dims[axis]);
    } else if (*info.dim_names[axis] != '\0') {
      dims.append(to_str(info.dim_names[axis]));
    } else {
      dims.append(nb::none());
    }
  }
  nb::object shape = nb::none();
  if (info.rank >= 0) shape = nb::tuple(dims);
  constexpr const char* kKinds[] = {"tensor", "sequence", "map", "maps"};
  return Declaration(nb::make_tuple(to_str(info.name), to_numpy_dtype(info.dtype), shape,
                                    kKinds[info.kind], info.is_optional != 0,
                                    to_numpy_dtype(info.key_dtype)));
}

template <const rp_value_info* (*kEntry)(const rp_model*, size_t)>
std::vector<Declaration> declarations(const Model& model) {
  std::vector<Declaration> all;
  while (const rp_value_info* info = kEntry(model.handle.get(), all.size()))
    all.push_back(declaration_of(*info));
  return all;
}

nb::typed<nb::dict, nb::str, nb::str> metadata_of(const Model& model) {
  nb::typed<nb::dict, nb::str, nb::str> all;
  const rp_model* handle = model.handle.get();
  for (size_t index = 0; const char* key = rp_model_metadata_key(handle, index); ++index)
    all[to_str(key)] =
        to_str({rp_model_metadata(handle, key), rp_model_metadata_size(handle, key)});
  return all;
}

void bind_loading(nb::class_<Model>& models) {
  models
      .def_static(
          "load",
          [](const nb::bytes& path, const Options& options, const Pool* pool) {
            return Model(make(rp_model_release, rp_model_load, c_text(path),
                              make_options(options, pool).get()),
                         pool);
          },
          "path"_a, "options"_a, "pool"_a.none())
      .def_static(
          "parse",
          [](const nb::bytes& contents, const std::optional<nb::bytes>& data_dir,
             const Options& options, const Pool* pool) {
            return Model(
                make(rp_model_release, rp_model_load_memory, contents.data(), contents.size(),
                     data_dir ? c_text(*data_dir) : nullptr, make_options(options, pool).get()),
                pool);
          },
          "contents"_a, "data_dir"_a.none(), "options"_a, "pool"_a.none());
}

void bind_questions(nb::class_<Model>& models) {
  models.def("device", [](const Model& self) { return rp_device_label(self.device); })
      .def("device_name",
           [](const Model& self) { return to_str(rp_model_device_name(self.handle.get())); })
      .def("inputs", declarations<rp_model_input>)
      .def("outputs", declarations<rp_model_output>)
      .def("overridable", declarations<rp_model_overridable>)
      .def("metadata", metadata_of)
      .def(
          "file_property",
          [](const Model& self, const std::string& key) {
            const char* value = rp_model_property(self.handle.get(), c_text(key));
            if (value == nullptr) throw nb::key_error(key.c_str());
            return to_str({value, rp_model_property_size(self.handle.get(), key.c_str())});
          },
          "key"_a)
      .def(
          "counter",
          [](const Model& self, int which) {
            return rp_model_counter(self.handle.get(), static_cast<rp_counter>(which));
          },
          "which"_a, kBlocks)
      .def(
          "plan_json",
          [](const Model& self, const Inputs& inputs, const std::optional<std::string>& target) {
            return Request(self, inputs)
                .report(rp_model_plan, self.handle.get(), target ? c_text(*target) : nullptr, 0)
                .value();
          },
          "inputs"_a, "target"_a.none())
      .def(
          "verify_json",
          [](const Model& self, const Inputs& inputs, double bound) {
            return Request(self, inputs).report(rp_model_verify, self.handle.get(), bound).value();
          },
          "inputs"_a, "bound"_a)
      .def(
          "batching_obstacle",
          [](const Model& self, const Inputs& inputs, int64_t most_rows) {
            return Request(self, inputs)
                .report(rp_model_batching_obstacle, self.handle.get(), most_rows);
          },
          "inputs"_a, "most_rows"_a);
}

}  // namespace

void bind_models(nb::module_& module) {
  nb::class_<Model> models(module, "LoadedModel");
  bind_loading(models);
  bind_questions(models);
  nb::class_<Runner>(module, "Runner")
      .def(nb::init<const Model&>(), "model"_a)
      .def("run", &Runner::run, "inputs"_a, "out"_a.none(), "as_numpy"_a)
      .def("set_cancelled", &Runner::set_cancelled, "is_cancelled"_a)
      .def("prepare", &Runner::prepare, "inputs"_a)
      .def("profile_json", &Runner::profile_json, "inputs"_a)
      .def("tune_json", &Runner::tune_json, "inputs"_a, "most_candidates"_a);
}

}  // namespace reprise::python
