#include "ops/primitives/primitives.h"
#include "runtime/support/error.h"

namespace reprise {
namespace {

std::vector<Type> infer(const Attributes& attributes, std::span<Value* const> inputs,
                        Guards& guards) {
  const auto& attention = std::get<CachedAttention>(attributes);
  const Shape& q = attention.shape;
  const Value& sequence_table = *inputs[CachedAttention::kSequenceTable];
  const DType dtype = attention.queries.dtype();
  require((is_half_width(dtype) || dtype == DType::kFloat32) && q.size() == 4 &&
              Attention::supports_head_size(q[3]) && q[1].is_constant() &&
              q[1].is_multiple_of(attention.kv_heads),
          Status::kUnsupported, "{} queries {} cannot attend to a KV cache of {} heads", dtype, q,
          attention.kv_heads);
  require(sequence_table.dtype == DType::kInt64 && sequence_table.shape == Shape{q[0], 2},
          Status::kInternal, "the sequence table {} does not suit the queries {}", sequence_table,
          q);
  for (const Formula* own : {&attention.queries, &attention.query_summands})
    check_formula(*own, inputs, q, guards);
  for (const Formula* fresh : {&attention.keys, &attention.key_summands, &attention.values})
    check_formula(*fresh, inputs, attention.appended_shape(), guards);
  return {{dtype, {q[0], q[2], q[1], q[3]}}};
}

}  // namespace

Schema cached_attention_schema() { return {"cached_attention", infer}; }

}  // namespace reprise
