#include "api/binding.h"

using namespace reprise;
using api::given;
using api::guarded;

rp_status rp_binding_create(rp_model* model, rp_array* const* inputs, size_t input_count,
                            rp_array* const* outputs, size_t output_count, rp_binding** binding) {
  return api::produce(binding, "binding", [&] {
    std::vector<Array> sources;
    for (const std::optional<Array>& input : api::arrays_of(inputs, input_count, "inputs")) {
      if (!input) fail(Status::kInvalidArgument, "input {} is null", sources.size());
      sources.push_back(*input);
    }
    std::unique_ptr<rp_binding> handle(new rp_binding{
        BoundModel(given(model, "model").model, std::move(sources),
                   api::arrays_of(outputs, outputs != nullptr ? output_count : 0, "outputs"))});
    for (const Array& output : handle->binding.outputs())
      handle->outputs.push_back(api::ArrayHandle(api::handle_of(output)));
    return handle.release();
  });
}

void rp_binding_release(rp_binding* binding) { delete binding; }

rp_array* rp_binding_output(const rp_binding* binding, size_t index) {
  return binding != nullptr && index < binding->outputs.size() ? binding->outputs[index].get()
                                                               : nullptr;
}

rp_status rp_binding_enqueue(rp_binding* binding, rp_stream* stream) {
  return guarded([&] { given(binding, "binding").binding.enqueue(api::stream_of(stream)); });
}

rp_status rp_binding_check(rp_binding* binding) {
  return guarded([&] { given(binding, "binding").binding.prepared().check(); });
}
