#include "reprise/custom_op.h"

#include "api/arrays.h"
#include "loaders/onnx/operator_table.h"
#include "ops/primitives/custom/operator.h"

using namespace reprise;
using api::given;
using api::guarded;

namespace {

constexpr Status kInvalid = Status::kInvalidArgument;

enum class Stage { kShape, kCpu, kCuda };

}  // namespace

struct rp_custom_call {
  rp_custom_call(CustomCall& call, Stage stage) : call(call), stage(stage) {
    Device& device = stage == Stage::kCuda ? Device::gpu(call.gpu) : Device::cpu();
    for (const CustomCall::Argument& x : call.inputs) inputs.push_back(lend(x, device, true));
    for (const CustomCall::Argument& x : call.outputs) outputs.push_back(lend(x, device, false));
    if (stage == Stage::kCuda) stream.stream = device.wrap_stream(call.stream);
  }
  rp_custom_call(const rp_custom_call&) = delete;
  rp_custom_call& operator=(const rp_custom_call&) = delete;
  // An array that the function has retained must not reach the arena later.
  ~rp_custom_call() {
    for (const auto* side : {&inputs, &outputs}) {
      for (const api::ArrayHandle& x : *side) x->array.storage->access = Storage::Access::kClosed;
    }
  }

  api::ArrayHandle lend(const CustomCall::Argument& x, Device& device, bool is_input) const {
    Array array = Array::wrap(device, x.data, x.dtype, x.shape, dense_strides(x.shape), nullptr,
                              MemoryKind::kDevice);
    array.is_read_only = is_input;
    if (stage == Stage::kShape) array.storage->access = Storage::Access::kClosed;
    return api::ArrayHandle(api::handle_of(std::move(array)));
  }

  CustomCall& call;
  Stage stage;
  std::vector<api::ArrayHandle> inputs, outputs;
  mutable rp_stream stream;
  std::optional<std::string> failure;
};

namespace {

CustomOperator::Function adapt(const rp_custom_op& op, rp_custom_function function, Stage stage) {
  if (function == nullptr) return nullptr;
  return
      [function, stage, user = op.user, name = text("{}.{}", op.domain, op.name)](CustomCall& c) {
        rp_custom_call call(c, stage);
        const rp_status status = function(&call, user);
        if (status == RP_OK) return;
        const bool is_failure = status >= RP_INVALID_ARGUMENT && status <= RP_INTERNAL_ERROR;
        fail(is_failure ? static_cast<Status>(status) : Status::kInternal, "{} failed: {}", name,
             call.failure.value_or(rp_last_error()));
      };
}

template <class T>
const T* attribute_of(const rp_custom_call* call, const char* name) {
  if (call == nullptr || name == nullptr) return nullptr;
  const auto found = call->call.attributes.find(name);
  return found != call->call.attributes.end() ? std::get_if<T>(&found->second) : nullptr;
}

template <class T>
const T* numbers_of(const rp_custom_call* call, const char* name, size_t* count) {
  static constexpr T kNone{};  // an empty list is not a missing one
  const T* single = attribute_of<T>(call, name);
  const std::vector<T>* list = attribute_of<std::vector<T>>(call, name);
  if (list == nullptr) {
    if (count != nullptr) *count = single != nullptr ? 1 : 0;
    return single;
  }
  if (count != nullptr) *count = list->size();
  return list->empty() ? &kNone : list->data();
}

}  // namespace

rp_status rp_custom_op_register(const rp_custom_op* op) {
  return guarded([&] {
    const rp_custom_op& own = api::sized(op, "op");
    const std::string_view domain = &given(own.domain, "op.domain");
    const std::string_view type = &given(own.name, "op.name");
    const std::string name = text("{}.{}", domain, type);
    require(!domain.empty() && domain != "ai.onnx", kInvalid,
            "the custom operator {} needs a domain of its own", type);
    require(!type.empty() && type.find('.') == std::string_view::npos, kInvalid,
            "a custom operator's name has no dots and is not empty, unlike '{}'", type);
    require(!is_built_in(name), kInvalid, "the operator {} is built in", name);
    require(own.shape != nullptr && (own.cpu != nullptr || own.cuda != nullptr), kInvalid,
            "the custom operator {} needs a shape function, and a CUDA or CPU version", name);
    register_custom_operator({name, adapt(own, own.shape, Stage::kShape),
                              adapt(own, own.cpu, Stage::kCpu),
                              adapt(own, own.cuda, Stage::kCuda)});
  });
}

size_t rp_custom_call_input_count(const rp_custom_call* call) {
  return call != nullptr ? call->inputs.size() : 0;
}
size_t rp_custom_call_output_count(const rp_custom_call* call) {
  return call != nullptr ? call->outputs.size() : 0;
}
rp_array* rp_custom_call_input(const rp_custom_call* call, size_t index) {
  return index < rp_custom_call_input_count(call) ? call->inputs[index].get() : nullptr;
}
rp_array* rp_custom_call_output(const rp_custom_call* call, size_t index) {
  return index < rp_custom_call_output_count(call) ? call->outputs[index].get() : nullptr;
}
rp_stream* rp_custom_call_stream(const rp_custom_call* call) {
  return call != nullptr && call->stream.stream ? &call->stream : nullptr;
}

const int64_t* rp_custom_call_ints(const rp_custom_call* call, const char* attribute,
                                   size_t* count) {
  return numbers_of<int64_t>(call, attribute, count);
}
const double* rp_custom_call_floats(const rp_custom_call* call, const char* attribute,
                                    size_t* count) {
  return numbers_of<double>(call, attribute, count);
}
const char* rp_custom_call_string(const rp_custom_call* call, const char* attribute) {
  const auto* value = attribute_of<std::string>(call, attribute);
  return value != nullptr ? value->c_str() : nullptr;
}

rp_status rp_custom_call_add_output(rp_custom_call* call, rp_dtype dtype, size_t rank,
                                    const int64_t* shape) {
  return guarded([&] {
    require(given(call, "call").stage == Stage::kShape, kInvalid,
            "only the shape function adds outputs");
    const CustomCall::Argument output{api::dtype_of(dtype), api::dims_of(shape, rank, "shape")};
    element_count(output.shape);
    call->outputs.push_back(call->lend(output, Device::cpu(), false));
    call->call.outputs.push_back(output);
  });
}

rp_status rp_custom_call_fail(rp_custom_call* call, const char* message) {
  const rp_status status =
      guarded([&] { given(call, "call").failure = &given(message, "message"); });
  return status == RP_OK ? RP_BAD_REQUEST : status;
}
