#include <algorithm>
#include <nlohmann/json.hpp>

#include "api/boundary.h"
#include "engine/tools/reports.h"
#include "loaders/onnx/external_files.h"
#include "runtime/files/files.h"

using namespace reprise;
using api::given;
using api::guarded;

namespace {

rp_status load(const std::function<OnnxModel()>& read, const rp_options* options,
               rp_model** model) {
  return guarded([&] {
    given(model, "model") = nullptr;
    const Options& chosen = options != nullptr ? options->options : Options();
    *model = api::make_handle(std::make_shared<Model>(read, chosen)).release();
  });
}

OnnxModel parse_memory(const void* bytes, size_t size, const char* data_dir) {
  return parse_onnx({&given(static_cast<const char*>(bytes), "bytes"), size},
                    data_dir != nullptr ? std::optional<std::string>(data_dir) : std::nullopt);
}

/// Its data is null where there is no such entry.
template <class Entries>
std::string_view value_in(Entries OnnxModel::* entries, const rp_model* model, const char* key) {
  if (model == nullptr || key == nullptr) return {};
  for (const auto& [name, value] : model->model->file().*entries) {
    if (name == key) return value;
  }
  return {};
}

}  // namespace

rp_status rp_model_load(const char* path, const rp_options* options, rp_model** model) {
  return load([path] { return read_onnx(&given(path, "path")); }, options, model);
}

rp_status rp_model_load_memory(const void* bytes, size_t size, const char* data_dir,
                               const rp_options* options, rp_model** model) {
  const auto read = [&] { return parse_memory(bytes, size, data_dir); };
  return load(std::cref(read), options, model);
}

void rp_model_release(rp_model* model) { delete model; }

const char* rp_model_device(const rp_model* model) {
  return model != nullptr ? model->model->device().label.c_str() : nullptr;
}
const char* rp_model_device_name(const rp_model* model) {
  return model != nullptr ? model->model->device().name.c_str() : nullptr;
}

size_t rp_model_input_count(const rp_model* model) {
  return model != nullptr ? model->inputs.size() : 0;
}
size_t rp_model_output_count(const rp_model* model) {
  return model != nullptr ? model->outputs.size() : 0;
}
size_t rp_model_metadata_count(const rp_model* model) {
  return model != nullptr ? model->model->file().metadata.size() : 0;
}

const rp_value_info* rp_model_input(const rp_model* model, size_t index) {
  return index < rp_model_input_count(model) ? &model->inputs[index] : nullptr;
}
const rp_value_info* rp_model_output(const rp_model* model, size_t index) {
  return index < rp_model_output_count(model) ? &model->outputs[index] : nullptr;
}

size_t rp_model_overridable_count(const rp_model* model) {
  return model != nullptr ? model->overridable.size() : 0;
}
const rp_value_info* rp_model_overridable(const rp_model* model, size_t index) {
  return index < rp_model_overridable_count(model) ? &model->overridable[index] : nullptr;
}

const char* rp_model_metadata_key(const rp_model* model, size_t index) {
  return index < rp_model_metadata_count(model) ? model->model->file().metadata[index].first.c_str()
                                                : nullptr;
}

const char* rp_model_metadata(const rp_model* model, const char* key) {
  return value_in(&OnnxModel::metadata, model, key).data();
}
size_t rp_model_metadata_size(const rp_model* model, const char* key) {
  return value_in(&OnnxModel::metadata, model, key).size();
}

const char* rp_model_property(const rp_model* model, const char* key) {
  return value_in(&OnnxModel::properties, model, key).data();
}
size_t rp_model_property_size(const rp_model* model, const char* key) {
  return value_in(&OnnxModel::properties, model, key).size();
}

uint64_t rp_model_counter(const rp_model* model, rp_counter counter) {
  if (model == nullptr) return 0;
  Model& m = *model->model;
  uint64_t growth = 0;
  switch (counter) {
    case RP_COUNTER_REPLAYS: return m.replays;
    case RP_COUNTER_GRAPH_BUILDS: return m.graph_builds;
    case RP_COUNTER_LOWERINGS: return m.lowerings;
    case RP_COUNTER_COMPILATIONS: return m.residency().kernels.compilations();
    case RP_COUNTER_ALLOCATIONS: return m.residency().allocations;
    case RP_COUNTER_WEIGHT_BYTES: return m.residency().weight_bytes;
    case RP_COUNTER_ARENA_BYTES: return m.residency().arena_bytes;
    case RP_COUNTER_POOL_BYTES: return m.residency().pool->used_bytes();
    case RP_COUNTER_DEVICE_BYTES: guarded([&] { growth = m.device_memory_growth(); });
  }
  return growth;
}

rp_status rp_memory_allocate(rp_model* model, size_t bytes, void** data) {
  return guarded([&] {
    given(data, "data") = nullptr;
    require(bytes < size_t{1} << 60, Status::kOutOfMemory, "cannot allocate {} bytes", bytes);
    const std::shared_ptr<std::byte> memory =
        given(model, "model").model->residency().pool->allocate(bytes);
    const std::scoped_lock lock(model->mutex);
    model->allocations[memory.get()] = memory;
    *data = memory.get();
  });
}

void rp_memory_free(rp_model* model, void* data) {
  if (model == nullptr) return;
  const std::scoped_lock lock(model->mutex);
  model->allocations.erase(data);
}

rp_status rp_memory_copy(rp_model* model, void* to, rp_memory to_memory, const void* from,
                         rp_memory from_memory, size_t bytes) {
  return guarded([&] {
    api::is_on_device(to_memory);
    api::is_on_device(from_memory);
    Device& device = given(model, "model").model->device();
    if (bytes > 0)
      device.copy(&given(static_cast<char*>(to), "to"),
                  &given(static_cast<const char*>(from), "from"), bytes);
  });
}

rp_status rp_inspect(const char* path, char** json) {
  return guarded([&] {
    given(json, "json") = nullptr;
    *json = api::copy_text(inspect_report(read_onnx(&given(path, "path"))));
  });
}

rp_status rp_inspect_memory(const void* bytes, size_t size, const char* data_dir, char** json) {
  return guarded([&] {
    given(json, "json") = nullptr;
    *json = api::copy_text(inspect_report(parse_memory(bytes, size, data_dir)));
  });
}

rp_status rp_external_files(const char* path, char** json) {
  return guarded([&] {
    given(json, "json") = nullptr;
    const nlohmann::json files = parse_file(&given(path, "path"), external_files_of_model);
    *json = api::copy_text(files.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace));
  });
}

rp_status rp_model_plan(rp_model* model, const rp_tensor* inputs, size_t input_count,
                        const char* target, int compile, char** json) {
  return guarded([&] {
    given(json, "json") = nullptr;
    std::vector<InputView> views;
    api::view_inputs(inputs, input_count, views);
    *json = api::copy_text(plan_report(*given(model, "model").model, views,
                                       target != nullptr ? target : "", compile != 0));
  });
}
