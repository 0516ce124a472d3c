#include "reprise/op.h"

#include "api/arrays.h"
#include "toolkit/single_op.h"

using namespace reprise;
using api::given;
using api::guarded;

struct rp_op {
  SingleOp op;
};

namespace {

template <class Make>
rp_status set(rp_op* op, const char* attribute, const Make& value) {
  return guarded([&] { given(op, "op").op.set(&given(attribute, "attribute"), value()); });
}

}  // namespace

rp_status rp_op_create(const char* name, rp_op** op) {
  return api::produce(op, "op", [&] { return new rp_op{SingleOp(&given(name, "name"))}; });
}

void rp_op_release(rp_op* op) { delete op; }

rp_status rp_op_set_int(rp_op* op, const char* attribute, int64_t value) {
  return set(op, attribute, [&] { return value; });
}

rp_status rp_op_set_float(rp_op* op, const char* attribute, double value) {
  return set(op, attribute, [&] { return value; });
}

rp_status rp_op_set_string(rp_op* op, const char* attribute, const char* value) {
  return set(op, attribute, [&] { return std::string(&given(value, "value")); });
}

rp_status rp_op_set_ints(rp_op* op, const char* attribute, const int64_t* values, size_t count) {
  return set(op, attribute, [&] { return api::dims_of(values, count, "values"); });
}

rp_status rp_op_set_floats(rp_op* op, const char* attribute, const double* values, size_t count) {
  return set(op, attribute, [&] {
    const std::span<const double> list = api::list_of(values, count, "values");
    return std::vector(list.begin(), list.end());
  });
}

rp_status rp_op_set_input_ints(rp_op* op, size_t index, const int64_t* values, size_t count) {
  return guarded(
      [&] { given(op, "op").op.set_input(index, api::dims_of(values, count, "values")); });
}

rp_status rp_op_call(rp_op* op, rp_array* const* inputs, size_t input_count, rp_array** outputs,
                     size_t output_count, rp_stream* stream) {
  return guarded([&] {
    SingleOp::Arrays results = api::arrays_of(outputs, output_count, "outputs");
    given(op, "op").op.call(api::arrays_of(inputs, input_count, "inputs"), results,
                            api::stream_of(stream));
    for (size_t index = 0; index < output_count; ++index) {
      if (outputs[index] == nullptr) outputs[index] = api::handle_of(results[index].value());
    }
  });
}

rp_status rp_op_check(rp_op* op) {
  return guarded([&] { given(op, "op").op.check(); });
}
