// ONNX Runtime's mixtures of experts, with float or quantised weights.
#include <limits>

#include "loaders/onnx/compose/elements.h"
#include "loaders/onnx/compose/expert_weights.h"
#include "loaders/onnx/operator_table.h"

namespace reprise {
namespace {

/// Both are [tokens, k]: the distinct experts that each token goes to, and their float32 shares.
struct Routing {
  Value* experts;
  Value* shares;
};

std::string activation_of(const NodeReader& in) {
  return in.choice("activation_type",
                   {"relu", "gelu", "silu", "identity", "relu2", "swiglu", "geglu"});
}

void check_experts(const NodeReader& in) {
  in.refuse_attributes_except(
      {"accuracy_level", "activation_alpha", "activation_beta", "activation_type", "block_size",
       "expert_weight_bits", "fc1_expert_weight_bits", "fc2_expert_weight_bits",
       "fc3_expert_weight_bits", "k", "normalize_routing_weights", "quant_type", "swiglu_fusion",
       "swiglu_limit", "swiglu_limit_after_activation", "use_sparse_mixer", "weights_prepacked"});
  activation_of(in);
  Projection::check(in);
}

/// Phi-3.5's shares: each expert's softmax among those not chosen before it that come close to it.
Value* sparse_mixer(Builder& b, Value* logits, Value* chosen) {
  constexpr double kMargin = 2 * 0.01F;  // twice the jitter that the model was trained with
  expect(chosen->dim(1) == 2, "the sparse mixer takes 2 experts, not {}", chosen->dim(1).hint());
  const Expr token = position(0);
  const Expr best = lookup(logits, {token, lookup(chosen, {token, position(1)})});
  const Expr rival = lookup(logits, {token, position(2)});
  const Expr is_taken =
      equals(position(1), 1.0) & equals(position(2), lookup(chosen, {token, integer_literal(0)}));
  const Expr is_far = kMargin * maximum(of(Fn::kAbs, rival), best) < best - rival;
  Value* terms = b.map({chosen->dim(0), 2, logits->dim(1)},
                       where(!(is_taken | is_far), of(Fn::kExp, rival - best)));
  return b.map(1.0 / Expr(b.reduce({Folding::kSum}, terms, {2}, false)));
}

Routing route(Import& in, const Shape& shape) {
  constexpr size_t kMixingWeights = 14;
  Builder& b = in.b;
  const int64_t k = in.positive("k", 1);
  expect(k <= shape[1].hint(), "'k' is {}, but there are {} experts", k, shape[1].hint());
  const auto scores = [&](size_t index) {
    in.float_input(index);
    return b.cast(in.input_of_shape(index, shape), DType::kFloat32);
  };
  Value* logits = scores(1);
  Value* chosen = b.sort(logits, k, true);
  if (in.flag("use_sparse_mixer")) return {chosen, sparse_mixer(b, logits, chosen)};
  Value* all = in.has_input(kMixingWeights) ? scores(kMixingWeights) : b.softmax(logits, 1);
  Value* shares = b.map(chosen->shape, lookup(all, {position(0), chosen}));
  if (!in.flag("normalize_routing_weights")) return {chosen, shares};
  const Expr sum = b.reduce({Folding::kSum}, shares, {1}, true);
  return {chosen, b.map(where(!equals(sum, 0.0), shares / sum))};
}

Expr swiglu(const NodeReader& in, const Expr& gate, const Expr& linear) {
  const double limit = in.real("swiglu_limit", std::numeric_limits<double>::infinity());
  const auto swish = [&](const Expr& x) {
    return x * of(Fn::kSigmoid, x * in.real("activation_alpha", 1));
  };
  const Expr opening = in.flag("swiglu_limit_after_activation") ? minimum(swish(gate), limit)
                                                                : swish(minimum(gate, limit));
  return opening * (clamp(linear, -limit, limit) + in.real("activation_beta", 0));
}

/// A GLU, such as SwiGLU. `linear` is 1 where the expert has no second input projection.
Expr activated(const NodeReader& in, const Expr& gate, const Expr& linear) {
  const std::string name = activation_of(in);
  if (name == "swiglu") return swiglu(in, gate, linear);
  if (name == "gelu" || name == "geglu") return tanh_gelu(gate) * linear;
  if (name == "silu") return gate * of(Fn::kSigmoid, gate) * linear;
  if (name == "identity") return gate * linear;
  const Expr positive = maximum(gate, 0.0);
  return (name == "relu2" ? positive * positive : positive) * linear;
}

Results mixture_of_experts(Import& in) {
  Builder& b = in.b;
  Value* x = in.float_input(0);
  const int64_t hidden = in.guards.fix(x->dim(checked_axis(-1, x->rank())));
  const Size tokens = product(std::span(x->shape).first(x->rank() - 1));
  const int64_t count = in.guards.fix(in.input_of_rank(1, 2)->dim(1));
  const int64_t inner = Projection::inner_size(in, hidden);

  std::optional<Projection> third;
  if (Projection::is_given(in, Projection::kFc3))
    third.emplace(in, Projection::kFc3, inner, hidden);
  const bool is_fused = !third && activation_of(in).ends_with("glu");
  const int64_t fusion = in.integer("swiglu_fusion", 0);
  expect(fusion >= 0 && fusion <= 2, "'swiglu_fusion' must be 0, 1 or 2, not {}", fusion);
  const Projection up(in, Projection::kFc1, is_fused ? 2 * inner : inner, hidden);
  const Projection down(in, Projection::kFc2, hidden, inner);

  const Routing routing = route(in, {tokens, count});
  const int64_t k = routing.experts->dim(1).hint();
  Value* rows = b.broadcast(b.reshape(x, {tokens, 1, hidden}), {tokens, k, hidden});
  Value* first = up(routing.experts, rows);
  Expr gate = first;
  Expr linear = third ? Expr((*third)(routing.experts, rows)) : literal(1, x->dtype);
  if (is_fused) {
    // Files from before the attribute interleave the two.
    const int64_t step = fusion == 2 ? 1 : 2;
    gate = b.slice(first, 2, 0, inner, step);
    linear = b.slice(first, 2, fusion == 2 ? inner : 1, inner, step);
  }
  Value* results =
      down(routing.experts, b.map(cast(activated(in, widened(gate), widened(linear)), x->dtype)));
  Value* y = fold_taps(b, Folding::kSum, {tokens, hidden}, k, [&](const Expr& tap) {
    return lookup(routing.shares, {position(0), tap}) *
           cast(lookup(results, {position(0), tap, position(1)}), DType::kFloat32);
  });
  return b.reshape(b.cast(y, x->dtype), x->shape);
}

}  // namespace

OperatorTable microsoft_expert_operators() {
  return {
      {"com.microsoft.MoE", 1, 5, 8, mixture_of_experts, check_experts},
      {"com.microsoft.QMoE", 1, 7, 21, mixture_of_experts, check_experts},
  };
}

}  // namespace reprise
