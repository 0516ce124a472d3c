// What ONNX Runtime's transformer optimiser makes of a QDQ model in int8 with no zero points.
#include <cmath>

#include "loaders/onnx/compose/elements.h"
#include "loaders/onnx/compose/heads.h"
#include "loaders/onnx/compose/quantisation.h"
#include "loaders/onnx/compose/standard_form.h"

namespace reprise {
namespace {

// cuBLASLt's numbers for the orders of a matrix's elements. Its tiled orders follow these.
constexpr int64_t kByColumns = 0;
constexpr int64_t kByRows = 1;

void require_order(const NodeReader& in, std::string_view name, int64_t order) {
  require(in.integer(name, order) == order, Status::kUnsupported, "'{}' is supported only as {}",
          name, order);
}

Expr real(const Expr& steps, const Expr& scale) {
  return dequantised(steps, scale, literal(0, DType::kInt8));
}

Expr in_steps(const Expr& x, const Expr& scale) {
  return quantised(x, scale, literal(0, DType::kInt8));
}

/// The operator's first input, whose scale is its second.
Value* real_input(Import& in) { return in.b.map(real(in[0], in.scalar(1))); }

void check_unary(const NodeReader& in) {
  require_order(in, "order_X", kByRows);
  require_order(in, "order_Y", kByRows);
}

Results gelu(Import& in) { return in_steps(of(Fn::kGelu, real_input(in)), in.scalar(2)); }

Results layer_norm(Import& in) {
  const std::vector inputs{real_input(in), in.input(2), in.optional_input(3)};
  return in_steps(as_standard(in, "LayerNormalization", inputs), in.scalar(4));
}

/// The first input times weights, plus a bias if there is one. The inputs are given by their
/// indices.
Expr projected(Import& in, size_t weights, size_t weights_scale, size_t bias) {
  Builder& b = in.b;
  Value* stored = in.input(weights);
  const int last = stored->rank() - 1;
  expect(last >= 1, "the weights must be a matrix, not of rank {}", stored->rank());
  // They are stored column by column, under the shape of the matrix itself.
  Shape flipped = stored->shape;
  std::swap(flipped[last - 1], flipped[last]);
  Value* matrix = b.move_axis(b.reshape(stored, flipped), last - 1, last);
  const Expr sums =
      cast(integer_product(b, in.input(0), nullptr, matrix, nullptr), DType::kFloat32);
  const Expr y = sums * (Expr(in.scalar(1)) * in[weights_scale]);
  return in.has_input(bias) ? y + in.input_of_shape(bias, {stored->dim(last)}) : y;
}

void check_matmul(const NodeReader& in) {
  require_order(in, "order_A", kByRows);
  require_order(in, "order_B", kByColumns);
  require_order(in, "order_Y", kByRows);
}

Results matmul(Import& in) {
  const Expr y = projected(in, 2, 3, 5);
  return in_steps(in.has_input(6) ? y + real(in[6], in.scalar(7)) : y, in.scalar(4));
}

void check_attention(const NodeReader& in) {
  require_order(in, "order_input", kByRows);
  require_order(in, "order_weight", kByColumns);
  require_order(in, "order_output", kByRows);
  in.refuse_input(18, "past");
  in.refuse_input(19, "attention_bias");
}

/// Every intermediate result is rounded to the steps of a scale of its own.
Results attention(Import& in) {
  Builder& b = in.b;
  const auto rounded = [&](const Expr& x, size_t scale) {
    return in.has_input(scale) ? real(in_steps(x, in.scalar(scale)), in.scalar(scale)) : x;
  };
  const auto part = [&](size_t index) {
    const Expr x = rounded(projected(in, 5 + index, 8 + index, 11 + index), 2 + index);
    return split_heads(in, b.map(x), in.positive("num_heads"));
  };
  Value* q = part(0);
  Value* k = part(1);
  AttentionForm form;
  form.scale = 1;  // Q Kᵀ is rounded before it is scaled
  form.mask = [&](const Expr& unscaled) {
    Expr scores = rounded(unscaled, 14) / std::sqrt(static_cast<double>(in.guards.fix(q->dim(3))));
    if (in.has_input(17)) scores = only_visible(visible_keys(in, 17, q, k), scores);
    return in.flag("unidirectional") ? only_visible(causal(integer_literal(0)), scores) : scores;
  };
  form.reweigh = [&](Value* weights) { return b.map(rounded(weights, 15)); };
  return in_steps(merge_heads(b, attend(in, q, k, part(2), form).result), in.scalar(16));
}

}  // namespace

OperatorTable microsoft_ordered_operators() {
  return {
      {"com.microsoft.QOrderedAttention", 1, 17, 20, attention, check_attention},
      {"com.microsoft.QOrderedGelu", 1, 3, 3, gelu, check_unary},
      {"com.microsoft.QOrderedLayerNormalization", 1, 5, 5, layer_norm, check_unary},
      {"com.microsoft.QOrderedMatMul", 1, 5, 8, matmul, check_matmul},
  };
}

}  // namespace reprise
