// Attention as a recurrence over a matrix of state, and the gates that hybrid models put round it.
#include <cmath>

#include "loaders/onnx/compose/elements.h"
#include "loaders/onnx/compose/heads.h"
#include "loaders/onnx/operator_table.h"

namespace reprise {
namespace {

Results linear_attention(Import& in) {
  Builder& b = in.b;
  const std::string rule = in.choice("update_rule", {"gated_delta", "linear", "gated", "delta"});
  const bool decays = rule.starts_with("gated");
  const bool corrects = rule.ends_with("delta");
  expect(decays == in.has_input(4) && corrects == in.has_input(5),
         "the rule '{}' takes {} decay and {} beta", rule, decays ? "a" : "no",
         corrects ? "a" : "no");
  const int64_t heads = in.positive("kv_num_heads");
  const Size batch = in.input_of_rank(0, 3)->dim(0);
  const Size length = in.input(0)->dim(1);
  const auto by_head = [&](size_t index, int64_t count) {
    in.float_input(index);
    const Size features = in.guards.fix(in.input_of_rank(index, 3)->dim(2));
    const Shape shape{batch, length, features};
    return split_heads(in, b.reshape(in.input_of_shape(index, shape), shape), count);
  };
  Value* q = by_head(0, in.positive("q_num_heads"));
  // Gated DeltaNet has more heads of values than of keys and queries.
  const Size key_heads = in.divided(in.input_of_rank(1, 3)->dim(2), q->dim(3), "features of keys");
  Value* k = repeat_heads(in, by_head(1, in.guards.fix(key_heads)), heads);
  if (in.positive("q_num_heads") < heads) q = repeat_heads(in, q, heads);
  Value* v = by_head(2, heads);
  in.divided(q->dim(1), heads, "query heads");
  const Shape shape{batch, heads, k->dim(3), v->dim(3)};
  Value* first = in.has_input(3) ? b.reshape(in.input_of_shape(3, shape), shape)
                                 : b.fill(shape, literal(0, q->dtype));
  const Shape merged{batch, length, q->dim(1) * v->dim(3)};
  if (in.guards.equal(product(shape) * length, 0))
    return std::vector{b.fill(merged, literal(0, q->dtype)), first};

  Value* decay = decays ? b.map(of(Fn::kExp, widened(by_head(4, heads))))
                        : b.fill({}, literal(1, DType::kFloat32));
  std::vector operands{q, k, v, first, b.broadcast(decay, k->shape)};
  if (corrects) {
    const int64_t betas = in.guards.fix(in.input_of_rank(5, 3)->dim(2));
    operands.push_back(b.broadcast(by_head(5, betas), v->shape));
  }
  const std::vector<Value*> results = b.add(DeltaRule{}, operands);
  const double scale = in.real("scale", 0) != 0
                           ? in.real("scale")
                           : 1 / std::sqrt(static_cast<double>(q->dim(3).hint()));
  return std::vector{b.reshape(b.map(cast(Expr(results[0]) * scale, q->dtype)), merged),
                     b.cast(results[1], first->dtype)};
}

void check_linear_attention(const NodeReader& in) {
  in.refuse_attributes_except(
      {"chunk_size", "kv_num_heads", "q_num_heads", "scale", "update_rule"});
}

Results linear_attention_gate(Import& in) {
  const Shape heads{in.input_of_rank(0, 3)->dim(2)};
  const Expr a = widened(in.float_input(0));
  const auto by_head = [&](size_t index) {
    return cast(in.input_of_shape(index, heads), a.dtype());
  };
  std::vector results{in.b.map(cast(by_head(2) * softplus(a + by_head(1)), in[0].dtype()))};
  if (in.wants_output(1)) results.push_back(in.b.map(of(Fn::kSigmoid, in.float_input(3))));
  return results;
}

Results gated_rms_norm(Import& in) {
  Value* x = in.float_input(0);
  const Size width = in.input_of_rank(1, 1)->dim(0);
  expect(x->rank() > 0, "a scalar has no axis to normalise");
  Shape groups = x->shape;
  groups.back() = in.divided(x->dim(-1), width, "features");
  groups.push_back(width);
  Value* normalised =
      in.b.norm(in.b.reshape(x, groups), x->rank(), false, in.real("epsilon", 1e-5F));
  const Expr z = cast(in.b.reshape(in.input_of_shape(2, x->shape), groups), normalised->dtype);
  const bool is_sigmoid = in.choice("activation", {"silu", "swish", "sigmoid"}) == "sigmoid";
  const Expr gate = is_sigmoid ? of(Fn::kSigmoid, z) : z * of(Fn::kSigmoid, z);
  const Expr y = normalised * cast(in[1], normalised->dtype) * gate;
  return in.b.reshape(in.b.map(groups, cast(y, x->dtype)), x->shape);
}

}  // namespace

OperatorTable linear_attention_operators() {
  return {
      {"LinearAttention", 27, 3, 6, linear_attention},
      {"com.microsoft.GatedAdd", 1, 3, 3,
       [](Import& in) -> Results { return in[0] + in[1] * in[2]; }},
      {"com.microsoft.GatedRMSNorm", 1, 3, 3, gated_rms_norm},
      {"com.microsoft.LinearAttention", 1, 3, 6, linear_attention, check_linear_attention},
      {"com.microsoft.LinearAttentionGate", 1, 3, 4, linear_attention_gate},
  };
}

}  // namespace reprise
