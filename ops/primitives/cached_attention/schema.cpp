#include "ops/primitives/primitives.h"
#include "runtime/support/error.h"

namespace reprise {
namespace {

std::vector<Type> infer(const Attributes& attributes, std::span<Value* const> inputs,
                        Guards& guards) {
  const auto& attention = std::get<CachedAttention>(attributes);
  const Shape& q = attention.shape;
  const Value& keys = *inputs[CachedAttention::kKeys];
  const Value& sequence_table = *inputs[CachedAttention::kSequenceTable];
  const DType dtype = keys.dtype;
  require((is_half_width(dtype) || dtype == DType::kFloat32) && q.size() == 4 && keys.rank() == 4 &&
              Attention::supports_head_size(q[3]) && keys.dim(3) == q[3] && q[1].is_constant() &&
              keys.dim(1).is_constant() && q[1].is_multiple_of(keys.dim(1).hint()),
          Status::kUnsupported, "queries {} cannot attend to the cache {}", q, keys);
  require(inputs[CachedAttention::kValues]->shape == keys.shape &&
              sequence_table.dtype == DType::kInt64 && sequence_table.shape == Shape{q[0], 2} &&
              attention.queries.dtype() == dtype,
          Status::kInternal, "the operands of an attention do not suit its cache {}", keys);
  check_formula(attention.queries, inputs, q, guards);
  for (const Formula* fresh : {&attention.keys, &attention.values})
    check_formula(*fresh, inputs, attention.appended_shape(keys.shape), guards);
  return {{dtype, {q[0], q[2], q[1], q[3]}}};
}

}  // namespace

Schema cached_attention_schema() { return {"cached_attention", infer}; }

}  // namespace reprise
