// A GEMM or convolution of dequantised operands becomes one of their codes. With S for its sums,
//
//     Σ (a - za) sa (w - zw) sw = (f(a) - za f(1)) sa sw,   where f(x) = S(x, w) - zw S(x, 1).
//
// Only S(a, w) is large. f(1) is constant, and it also sees to a convolution's padding, which
// stands for za. S(a, 1) is needed only if the weights are not symmetric. If they have a scale for
// each block of K, they must be, and S applies it.
#include <algorithm>

#include "graphs/passes/dequantised.h"
#include "graphs/passes/inlining.h"
#include "graphs/passes/passes.h"
#include "graphs/passes/uniform_values.h"
#include "graphs/passes/weights.h"

namespace reprise {
namespace {

constexpr DType kInteger = DType::kInt32;
constexpr DType kReal = DType::kFloat32;
constexpr int64_t kLeastN = 8;

bool has_kernels_for(const Op& op) {
  constexpr int64_t kMostK = 1 << 15;  // 255² times this fits in 31 bits
  const Value& w = *op.inputs[1];
  if (!w.is_constant || op.outputs[0]->is_constant) return false;
  const int64_t k = product(std::span(w.shape).subspan(1)).hint();
  if (k < kQuantisedKMultiple || k > kMostK || w.dim(0).hint() < kLeastN) return false;
  const auto* conv = op.as<Conv>();
  if (conv == nullptr) return w.rank() == 2;
  const bool gets_channels = std::ranges::max(conv->dilations) == 1 &&
                             std::ranges::max(conv->strides) <= kLargestFoldedStride;
  return w.rank() == 4 && conv->groups == 1 &&
         (w.dim(3).is_multiple_of(kQuantisedKMultiple) || gets_channels);
}

/// S(x, w), in the geometry of `op`.
Value* sums(Builder& b, const Op& op, Value* x, Value* w) {
  const auto padded = [&](Value* codes) {
    const int64_t k = w->dim(-1).hint();
    Shape after(codes->rank());
    if (op.as<Gemm>() != nullptr) after.back() = round_up(k, kQuantisedKMultiple) - k;
    return b.pad(codes, Shape(codes->rank()), after, literal(0, codes->dtype));
  };
  return with_epilogue(b, op, core(core_dtype(x->dtype)), {padded(x), padded(w)})[0];
}

/// The least operand of ones whose sums, once broadcast, are those of a whole one.
Value* ones_for(Builder& b, const Op& op) {
  const Value& w = *op.inputs[1];
  Shape shape = w.shape;
  shape[0] = 1;
  const auto* conv = op.as<Conv>();
  for (int axis = 1; conv != nullptr && axis <= 2; ++axis) {
    shape[axis] = conv->pads[axis - 1] > 0 ? op.inputs[0]->dim(axis)
                                           : (w.dim(axis) - 1) * conv->dilations[axis - 1] + 1;
  }
  return b.fill(shape, literal(1, DType::kInt8));
}

/// The kernels take signed weights.
Expr made_signed(Value* codes, DType dtype) {
  return cast(codes, is_float(dtype) ? kReal : kInteger) - (dtype == DType::kUInt8 ? 128.0 : 0.0);
}

Value* signed_codes(Builder& b, Value* w) {
  return w->dtype == DType::kUInt8 ? b.map(cast(made_signed(w, w->dtype), DType::kInt8)) : w;
}

/// f(a) - za f(1).
Expr integer_sums(Builder& b, const Op& op, const Dequantised& a, const Dequantised& w) {
  Value* codes = signed_codes(b, w.codes);
  Value* w_zero = b.map(made_signed(b.reshape(w.zero, {w.zero->dim(0)}), w.codes->dtype));
  const bool is_symmetric = is_all_zeros(b, w_zero);
  const auto f = [&](Value* x) -> Expr {
    if (is_symmetric) return sums(b, op, x, codes);
    Shape shape = codes->shape;
    shape[0] = kLeastN;
    Value* totals = sums(b, op, x, b.fill(shape, literal(1, DType::kInt8)));
    return Expr(sums(b, op, x, codes)) - Expr(b.slice(totals, totals->rank() - 1, 0, 1)) * w_zero;
  };
  if (is_all_zeros(b, a.zero)) return f(a.codes);
  const Expr offset = cast(a.zero, kInteger) * b.map(f(ones_for(b, op)));
  return f(a.codes) - (a.zero->is_constant ? b.map(offset) : offset);
}

/// The whole product, for weights with a scale for each block of K.
std::optional<Expr> product_of_blocks(Builder& b, const Op& op, const Dequantised& a,
                                      const Dequantised& w) {
  // To scale short blocks takes longer than 16-bit floats take to multiply.
  constexpr int64_t kLeastHalfWidthBlock = 128;
  const DType dtype = op.inputs[0]->dtype;
  if (op.as<Gemm>() == nullptr || dtype == DType::kFloat64) return std::nullopt;
  const int64_t block = block_length(w);
  if (!Gemm::supports_block(block) || !w.codes->dim(0).is_multiple_of(8) ||
      (is_half_width(dtype) && block < kLeastHalfWidthBlock) ||
      !is_all_zeros(b, b.map(made_signed(by_block(b, w.zero, block), w.codes->dtype))))
    return std::nullopt;
  Value* codes = signed_codes(b, w.codes);
  Value* scales = b.map(cast(b.transpose(by_block(b, w.scale, block), {1, 0}), kReal));
  const auto f = [&](Value* x) {
    return b.add(Gemm{.epilogue = Formula::of_core(kReal), .block = block}, {x, codes, scales})[0];
  };
  Expr sum = f(a.codes);
  if (!is_all_zeros(b, a.zero)) sum = sum - cast(a.zero, kReal) * f(ones_for(b, op));
  return unrounded_product(sum, cast(a.scale, kReal), dtype);
}

/// The same, for weights with at most one for each channel.
std::optional<Expr> product_of_channels(Builder& b, const Op& op, const Dequantised& a,
                                        const Dequantised& w) {
  const DType dtype = op.inputs[0]->dtype;
  const bool is_float8 = is_float(a.codes->dtype);
  if (dtype == DType::kFloat64 && (is_float8 || a.is_scaled || w.is_scaled)) return std::nullopt;
  if (is_float8 && !is_all_zeros(b, w.zero)) return std::nullopt;
  const Expr sum = is_float8 ? sums(b, op, a.codes, w.codes) : integer_sums(b, op, a, w);
  if (dtype == DType::kFloat64) return cast(sum, dtype);
  const Expr a_scale = cast(a.scale, kReal);
  const Expr w_scale = cast(b.reshape(w.scale, {w.scale->dim(0)}), kReal);
  return a.scale->is_constant && product(a.scale->shape) == 1
             ? unrounded_product(cast(sum, kReal), b.map(a_scale * w_scale), dtype)
             : unrounded_product(cast(sum, kReal) * a_scale, b.map(w_scale), dtype);
}

}  // namespace

void multiply_codes(Rewriter& r, const Op& op, const PassOptions& options) {
  if ((op.as<Gemm>() == nullptr && op.as<Conv>() == nullptr) || !has_kernels_for(op)) return;
  const auto codes_of = [&](Value* x) {
    const auto found = is_float(x->dtype) ? match_dequantised(r, x) : std::nullopt;
    return found && is_quantised(found->codes->dtype) ? found : std::nullopt;
  };
  const std::optional<Dequantised> w = codes_of(op.inputs[1]);
  std::optional<Dequantised> a = w ? codes_of(op.inputs[0]) : std::nullopt;
  if (!w || !a || is_float(a->codes->dtype) != is_float(w->codes->dtype) ||
      !narrow_factors(r, *a, op.as<Conv>() != nullptr ? 1 : a->codes->rank() - 1))
    return;
  // The tensor cores round an FP8 sum more coarsely than float32 does.
  if (is_float(a->codes->dtype) && (options.precision == Precision::kIeee ||
                                    options.keeps(op.nodes) || !is_all_zeros(r, a->zero)))
    return;

  Dequantised by_channel = *w;
  const std::optional<Expr> real = narrow_factors(r, by_channel, 1)
                                       ? product_of_channels(r, op, *a, by_channel)
                                       : product_of_blocks(r, op, *a, *w);
  if (real) r.replace(op, r.map(op.outputs[0]->shape, with_core(epilogue_expr(op), *real)));
}

}  // namespace reprise
