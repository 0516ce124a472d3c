#include "ops/primitives/primitives.h"
#include "runtime/support/error.h"

namespace reprise {
namespace {

std::vector<Type> infer(const Attributes& attributes, std::span<Value* const> inputs,
                        Guards& guards) {
  const Value& q = *inputs[0];
  const Value& k = *inputs[1];
  const Value& v = *inputs[2];
  require(k.dtype == q.dtype && v.dtype == q.dtype && q.rank() == 4 && k.rank() == 4 &&
              Attention::supports(q.dtype, q.dim(3)),
          Status::kUnsupported, "fused attention cannot take {}, {} and {}", q, k, v);
  const bool grouped = guards.equal(floor_div(q.dim(1), k.dim(1)) * k.dim(1), q.dim(1));
  require(grouped && guards.equal(k.shape, v.shape) && guards.equal(q.dim(0), k.dim(0)) &&
              guards.equal(q.dim(3), k.dim(3)),
          Status::kBadRequest, "queries {}, keys {} and values {} do not agree", hints(q.shape),
          hints(k.shape), hints(v.shape));
  if (inputs.size() > Attention::kBias) {
    const Value& bias = *inputs[Attention::kBias];
    const Shape scores = inputs.size() > Attention::kSpans
                             ? Shape{inputs.back()->dim(0), q.dim(1), bias.dim(3), bias.dim(3)}
                             : Shape{q.dim(0), q.dim(1), q.dim(2), k.dim(2)};
    require(is_float(bias.dtype) && guards.equal(bias.shape, scores), Status::kBadRequest,
            "the bias {} does not suit the scores", bias);
  }
  return with_last_result({{q.dtype, {q.dim(0), q.dim(2), q.dim(1), q.dim(3)}}}, attributes);
}

// Heads are fetched 16 bytes at a time, and a tensor map takes only strides that step forward.
bool accepts(const Op& /*op*/, size_t slot, const Operand& x) {
  if (slot >= Attention::kBias) return slot == Attention::kBias || x.is_dense();
  for (int axis = 0; axis < 3; ++axis) {
    if (x.dim(axis) != 1 && x.stride(axis).hint() <= 0) return false;
  }
  return x.is_aligned_along(3, 8);
}

}  // namespace

Schema attention_schema() { return {"attention", infer, accepts}; }

}  // namespace reprise
