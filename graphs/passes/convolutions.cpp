// Rules that reshape convolutions.
#include <algorithm>
#include <array>

#include "graphs/passes/inlining.h"
#include "graphs/passes/passes.h"
#include "graphs/passes/weights.h"

namespace reprise {
namespace {

bool all_are(const Dims& values, int64_t wanted) {
  return std::ranges::count(values, wanted) == std::ssize(values);
}

/// Space to depth for [N, H, W, C]: each `block` of pixels, counted from -pads, becomes one pixel
/// of `shape`, with its channels outermost. What lies outside `x`, and the channels left over, are
/// zero.
Value* gather_blocks(Builder& b, Value* x, const Shape& shape, const Dims& block,
                     const Dims& pads) {
  const Shape blocked{shape[0], shape[1], block[0], shape[2], block[1], x->dim(3)};
  const bool tiles_exactly =
      all_are(pads, 0) && x->dim(1) == shape[1] * block[0] && x->dim(2) == shape[2] * block[1];
  const Size filled = x->dim(3) * block[0] * block[1];
  if (tiles_exactly && filled == shape[3])
    return b.reshape(b.transpose(b.reshape(x, blocked), {0, 1, 3, 5, 2, 4}), shape);

  const Expr line = position(3) / integer_literal(block[1]);
  const std::array within{line % integer_literal(block[0]),
                          position(3) % integer_literal(block[1])};
  std::vector<Expr> at{position(0)};
  Expr inside = position(3) < size_expr(filled);
  for (const int axis : {0, 1}) {
    at.push_back(position(axis + 1) * integer_literal(block[axis]) - integer_literal(pads[axis]) +
                 within.at(axis));
    inside = inside & (0.0 <= at.back()) & (at.back() < size_expr(x->dim(axis + 1)));
  }
  at.push_back(line / integer_literal(block[0]));
  return b.map(shape, select(inside, lookup(x, at), literal(0, x->dtype)));
}

int64_t channel_multiple(DType dtype) { return is_quantised(dtype) ? kQuantisedKMultiple : 8; }

/// Tensor cores want channels in multiples of 16 bytes, and an image has three. Folding the stride
/// into the channels gets there with little padding, and leaves a smaller window with stride 1.
Value* thickened(Builder& b, const Op& op) {
  const Conv& conv = *op.as<Conv>();
  Value* x = op.inputs[0];
  Value* w = op.inputs[1];
  const Value& out = *op.outputs[0];
  const int64_t channels =
      round_up(w->dim(3).hint() * conv.strides[0] * conv.strides[1], channel_multiple(w->dtype));
  const int64_t height = ceil_div(w->dim(1).hint(), conv.strides[0]);
  const int64_t width = ceil_div(w->dim(2).hint(), conv.strides[1]);
  std::vector<Value*> inputs = op.inputs;
  inputs[0] = gather_blocks(
      b, x, {out.dim(0), out.dim(1) + (height - 1), out.dim(2) + (width - 1), channels},
      conv.strides, conv.pads);
  inputs[1] = gather_blocks(b, w, {w->dim(0), height, width, channels}, conv.strides, {0, 0});
  return b.add(Conv{{1, 1}, {1, 1}, {0, 0}, 1, conv.epilogue, conv.math}, inputs)[0];
}

Value* as_gemm(Builder& b, const Op& op) {
  const Conv& conv = *op.as<Conv>();
  Value* w = op.inputs[1];
  const bool pointwise = w->dim(0) * w->dim(-1) == product(w->shape) && all_are(conv.strides, 1) &&
                         all_are(conv.pads, 0);
  if (!pointwise) return op.outputs[0];
  std::vector<Value*> inputs = op.inputs;
  inputs[1] = b.reshape(w, {w->dim(0), w->dim(-1)});
  return b.add(Gemm{conv.epilogue, conv.math}, inputs)[0];
}

/// A depthwise kernel's threads take neighbouring channels, so their weights should be neighbours.
Value* with_filters_innermost(Builder& b, const Op& op) {
  Value* w = op.inputs[1];
  if (!w->is_constant || !op.as<Conv>()->is_depthwise(w->shape)) return op.outputs[0];
  Value* turned = b.move_axis(w, 0, 3);
  std::vector<Value*> inputs = op.inputs;
  inputs[1] = b.move_axis(b.materialise(turned->shape, turned), 3, 0);
  return b.add(op.attributes, inputs)[0];
}

/// core × scale + shift, for constant vectors.
struct Affine {
  Expr scale, shift;
  bool is_scaled = false;
};

std::optional<Affine> match_affine(Builder& b, const Expr& x) {
  if (x.fn() == Fn::kCore) return Affine{literal(1, x.dtype()), literal(0, x.dtype())};
  if (x.fn() != Fn::kAdd && x.fn() != Fn::kSub && x.fn() != Fn::kMul) return std::nullopt;
  const size_t side = x[0].fn() == Fn::kInput && x.fn() != Fn::kSub ? 0 : 1;
  Value* vector = x[side].fn() == Fn::kInput ? as_constant_vector(b, x[side].value()) : nullptr;
  std::optional<Affine> inner = vector != nullptr ? match_affine(b, x[1 - side]) : std::nullopt;
  if (!inner) return std::nullopt;
  if (x.fn() != Fn::kMul)
    return Affine{inner->scale, call(x.fn(), {inner->shift, vector}), inner->is_scaled};
  return Affine{inner->scale * vector, inner->shift * vector, true};
}

}  // namespace

void reshape_conv(Rewriter& r, const Op& op) {
  const auto* conv = op.as<Conv>();
  if (conv == nullptr) return;
  if (conv->groups != 1) return r.replace(op, with_filters_innermost(r, op));
  const Value* w = op.inputs[1];
  // In float32 only patches gain, which become a GEMM with no zeros in it.
  const bool is_patchwise = w->rank() == 4 && w->dim(1) == conv->strides[0] &&
                            w->dim(2) == conv->strides[1] &&
                            product(std::span(w->shape).subspan(1)).is_multiple_of(8);
  const bool thin = (is_half_width(w->dtype) || is_quantised(w->dtype) ||
                     (w->dtype == DType::kFloat32 && is_patchwise)) &&
                    w->rank() == 4 && is_static(w->shape) &&
                    !w->dim(3).is_multiple_of(channel_multiple(w->dtype)) &&
                    all_are(conv->dilations, 1) &&
                    std::ranges::max(conv->strides) <= kLargestFoldedStride;
  r.replace(op, as_gemm(r, thin ? *thickened(r, op)->op : op));
}

// Narrower weights would be rounded a second time, so their scale stays in the epilogue.
void fold_conv_scale(Rewriter& r, const Op& op) {
  Value* w = op.as<Conv>() != nullptr ? op.inputs[1] : nullptr;
  if (w == nullptr || !w->is_constant || size_of(w->dtype) < 4) return;
  const Expr epilogue = epilogue_expr(op);
  // The largest affine part, which must hold every read of the core.
  const std::vector<Expr> nodes = nodes_of(epilogue);
  for (size_t index = nodes.size(); index-- > 0;) {
    const std::optional<Affine> affine = match_affine(r, nodes[index]);
    if (!affine || !affine->is_scaled) continue;
    const Expr folded =
        core(w->dtype) + r.broadcast(r.map({w->dim(0)}, affine->shift), op.outputs[0]->shape);
    const Expr rest = replace_node(epilogue, nodes[index], folded);
    const auto is_old_core = [&](const Expr& node) {
      return node.fn() == Fn::kCore && node.identity() != folded[0].identity();
    };
    if (std::ranges::any_of(nodes_of(rest), is_old_core)) return;
    Shape by_filter(w->rank(), 1);
    by_filter[0] = w->dim(0);
    Value* scaled = r.map(Expr(w) * r.reshape(r.map({w->dim(0)}, affine->scale), by_filter));
    return r.replace(op, with_epilogue(r, op, rest, {op.inputs[0], scaled})[0]);
  }
}

}  // namespace reprise
