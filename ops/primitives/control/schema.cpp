#include "ops/primitives/primitives.h"
#include "runtime/support/error.h"

namespace reprise {
namespace {

using Inputs = std::span<Value* const>;

/// The types of `a`, which `b` must share.
std::vector<Type> shared_types(Inputs a, Inputs b, Guards& guards) {
  std::vector<Type> types;
  for (size_t index = 0; index < a.size(); ++index) {
    require(a[index]->dtype == b[index]->dtype && guards.equal(a[index]->shape, b[index]->shape),
            Status::kUnsupported, "a region gives {} where {} is wanted", *b[index], *a[index]);
    types.push_back(a[index]->type());
  }
  return types;
}

std::vector<Type> infer_enter(const Attributes& /*attributes*/, Inputs inputs, Guards& /*guards*/) {
  return {inputs.empty() ? Type{DType::kInt64, {}} : inputs[0]->type()};
}

std::vector<Type> infer_if(const Attributes& /*attributes*/, Inputs inputs, Guards& guards) {
  const size_t count = inputs.size() / 2;
  return shared_types(inputs.subspan(1, count), inputs.last(count), guards);
}

std::vector<Type> infer_loop(const Attributes& attributes, Inputs inputs, Guards& guards) {
  const auto& loop = std::get<Loop>(attributes);
  const size_t states = loop.states;
  std::vector<Type> types =
      shared_types(inputs.subspan(2, states), inputs.subspan(2 + states, states), guards);
  types.insert(types.begin(), inputs[0]->type());
  for (const Value* row : inputs.subspan(2 + 2 * states)) {
    Shape& shape = types.emplace_back(row->type()).shape;
    shape.insert(shape.begin(), loop.count);
  }
  return types;
}

std::vector<Type> infer_control(const Attributes& /*attributes*/, Inputs /*inputs*/,
                                Guards& /*guards*/) {
  fail(Status::kInternal, "only a program has Control steps");
}

bool is_dense(const Op& /*op*/, size_t /*slot*/, const Operand& x) { return x.is_dense(); }

}  // namespace

Schema enter_schema() { return {"enter", infer_enter, is_dense}; }
Schema if_schema() { return {"if", infer_if}; }
Schema loop_schema() { return {"loop", infer_loop, is_dense}; }
Schema control_schema() { return {"control", infer_control}; }

}  // namespace reprise
