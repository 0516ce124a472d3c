// The precision fp8: each row of a large GEMM's operands is scaled so that its greatest magnitude
// is FP8's. That needs no calibration.
#include "graphs/passes/passes.h"
#include "ops/device/quantise.h"

namespace reprise {
namespace {

constexpr DType kCode = DType::kFloat8E4M3FN;
constexpr DType kReal = DType::kFloat32;

bool is_large(const Value& weights) {
  constexpr int64_t kLeastWeights = 1 << 18;
  return weights.is_constant && weights.rank() == 2 && is_half_width(weights.dtype) &&
         weights.from<Unpack>() == nullptr && weights.dim(0).is_multiple_of(8) &&
         weights.dim(1).is_multiple_of(kQuantisedKMultiple) &&
         product(weights.shape).hint() >= kLeastWeights;
}

/// The codes and their scales. Unlike a Quantise, these fold into constants.
std::pair<Value*, Value*> quantised_weights(Builder& b, Value* weights) {
  Value* peaks = b.reduce({Folding::kMax}, b.map(call(Fn::kAbs, {weights})), {1}, false);
  Value* scales = b.map(maximum(cast(peaks, kReal), kLeastPeak) / kLargestFloat8);
  const Expr steps = cast(weights, kReal) / b.unsqueeze(scales, 1);
  return {b.map(cast(minimum(maximum(steps, -kLargestFloat8), kLargestFloat8), kCode)), scales};
}

}  // namespace

void lower_to_float8(Rewriter& r, const Op& op, const PassOptions& options) {
  const auto* gemv = op.as<Gemv>();
  if (options.precision != Precision::kFloat8 || (op.as<Gemm>() == nullptr && gemv == nullptr) ||
      op.outputs[0]->is_constant || !is_large(*op.inputs[1]) || options.keeps(op.nodes))
    return;
  const auto [codes, scales] = quantised_weights(r, op.inputs[1]);
  // A GEMV is bound by reading its weights, so its rows stay as they are.
  std::vector<Value*> rows{op.inputs[0]};
  if (gemv == nullptr) rows = r.add(Quantise{kCode}, rows);

  const Shape& shape = op.outputs[0]->shape;
  const Size& n = shape.back();
  const Expr epilogue = transform(epilogue_expr(op), [&, scales = scales](const Expr& node) {
    // The check of a core is for libraries, which round it.
    if (node.fn() == Fn::kCast && node.dtype() == kReal) return cast(node[0], kReal);
    if (node.fn() != Fn::kCore) return node;
    const bool is_partner = node.token().integer != 0;
    Expr sum = is_partner ? partner(kReal) : core(kReal);
    if (gemv == nullptr) sum = sum * rows[1];
    return unrounded_product(sum, r.slice(scales, 0, is_partner ? n : 0, n), node.dtype());
  });

  Attributes attributes = op.attributes;
  std::vector<Value*> inputs{rows[0], codes};
  if (gemv != nullptr && gemv->norm) {
    Norm& norm = std::get<Gemv>(attributes).norm.value();
    for (Formula* formula : {&norm.prologue, &norm.epilogue})
      *formula = to_formula(to_expr(*formula, op.inputs), inputs);
  }
  *epilogue_of(attributes) = to_formula(r.bind(shape, epilogue), inputs);
  r.replace(op, r.add(std::move(attributes), std::move(inputs))[0]);
}

}  // namespace reprise
