// Attention as a recurrence over a matrix of state, and the gates that hybrid models put round it.
#include <cmath>

#include "loaders/onnx/compose/elements.h"
#include "loaders/onnx/compose/heads.h"
#include "loaders/onnx/operator_table.h"
#include "ops/primitives/control/regions.h"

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
    Value* x = in.input_of_shape(index, {batch, length, in.input_of_rank(index, 3)->dim(2)});
    return split_heads(in, b.map(widened(x)), count);
  };
  Value* q = by_head(0, in.positive("q_num_heads"));
  // Gated DeltaNet has more heads of values than of keys and queries.
  const Size key_heads = in.divided(in.input_of_rank(1, 3)->dim(2), q->dim(3), "features of keys");
  Value* k = repeat_heads(in, by_head(1, in.guards.fix(key_heads)), heads);
  if (in.positive("q_num_heads") < heads) q = repeat_heads(in, q, heads);
  Value* v = by_head(2, heads);
  Value* decay = decays ? b.map(of(Fn::kExp, by_head(4, heads))) : nullptr;
  Value* beta = corrects ? by_head(5, in.guards.fix(in.input_of_rank(5, 3)->dim(2))) : nullptr;
  const Size group = in.divided(q->dim(1), heads, "query heads");

  const Shape state_shape{batch, heads, k->dim(3), v->dim(3)};
  Value* first = b.map(state_shape, in.has_input(3) ? widened(in.input_of_shape(3, state_shape))
                                                    : literal(0, q->dtype));
  const LoopBody update = [&](Value* step, const std::vector<Value*>& states) {
    const auto row = [&](Value* x) {
      return b.unsqueeze(row_of(b, b.move_axis(x, 2, 0), step), 2);
    };
    const auto column = [&](Value* x) { return Expr(b.move_axis(row(x), 2, 3)); };
    Value* state = decays ? b.map(state_shape, states[0] * column(decay)) : states[0];
    const Expr written = corrects ? (Expr(row(v)) - b.matmul(row(k), state)) * row(beta) : row(v);
    state = b.map(state_shape, state + column(k) * written);
    Value* read = b.matmul(b.reshape(row(q), {batch, heads, group, q->dim(3)}), state);
    return std::vector{state, b.reshape(read, {batch, q->dim(1) * v->dim(3)})};
  };
  const LoopResults results = repeat(b, length, {first}, update);
  const double scale = in.real("scale", 0) != 0
                           ? in.real("scale")
                           : 1 / std::sqrt(static_cast<double>(in.guards.fix(q->dim(3))));
  return std::vector{b.map(cast(Expr(b.move_axis(results.stacks[0], 0, 1)) * scale, in[0].dtype())),
                     b.cast(results.states[0], in[in.has_input(3) ? 3 : 0].dtype())};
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
