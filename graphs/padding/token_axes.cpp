#include "graphs/padding/token_axes.h"

#include <algorithm>

#include "graphs/passes/inlining.h"

namespace reprise {
namespace {

std::optional<TokenAxes> off_last_axis(const std::optional<TokenAxes>& axes, int rank) {
  return axes && !axes->is_shared && std::max(axes->batch, axes->length) < rank - 1 ? axes
                                                                                    : std::nullopt;
}

}  // namespace

std::optional<TokenAxes> TokenTracker::of(const Value* value) const {
  const auto found = axes_.find(value);
  return found == axes_.end() ? std::nullopt : std::optional(found->second);
}

void TokenTracker::add(const Op& op) {
  const std::optional<TokenAxes> axes = find(op);
  for (const Value* output : op.outputs) {
    if (axes) set(output, *axes);
  }
}

std::pair<Shape, TokenAxes> TokenTracker::parted(Shape shape, const TokenAxes& axes) const {
  if (!axes.is_merged()) return {shape, axes};
  shape[axes.length] = length;
  shape.insert(shape.begin() + axes.batch, batch);
  return {shape, {axes.batch, axes.batch + 1}};
}

std::optional<TokenAxes> TokenTracker::find(const Op& op) const {
  const Value& result = *op.outputs[0];
  const int first = batch == 1 ? 1 : 0;
  if (op.as<Input>() != nullptr) {
    const bool is_batch = result.rank() >= 2 && result.dim(0) == batch && result.dim(1) == length;
    return is_batch ? std::optional(TokenAxes{first, 1}) : std::nullopt;
  }
  if (const auto* view = op.as<View>()) return after_view(*view, *op.inputs[0]);
  if (const auto* map = op.as<Map>()) return read_by(map->formula, op);
  if (const auto* norm = op.as<Norm>())
    return off_last_axis(read_by(norm->prologue, op), result.rank());
  if (op.as<Attention>() != nullptr) {
    const bool has_tokens = of(op.inputs[0]) == TokenAxes{2 * first, 2};
    return has_tokens ? std::optional(TokenAxes{first, 1}) : std::nullopt;
  }
  const bool works_on_rows = (op.as<Gemm>() != nullptr && op.inputs[1]->rank() == 2) ||
                             op.as<Reduce>() != nullptr || op.as<Softmax>() != nullptr ||
                             op.as<Scan>() != nullptr || op.as<Sort>() != nullptr ||
                             op.as<Quantise>() != nullptr;
  return works_on_rows ? off_last_axis(of(op.inputs[0]), op.inputs[0]->rank()) : std::nullopt;
}

std::optional<TokenAxes> TokenTracker::after_view(const View& view, const Value& x) const {
  const std::optional<TokenAxes> axes = of(&x);
  if (!axes) return axes;
  if (view.kind == View::Kind::kReshape) return after_reshape(x.shape, *axes, view.shape);
  if (view.kind == View::Kind::kTranspose) {
    const auto moved = [&](int axis) {
      return static_cast<int>(std::ranges::find(view.axes, axis) - view.axes.begin());
    };
    return TokenAxes{moved(axes->batch), moved(axes->length), axes->is_shared};
  }
  const auto is_whole = [&](int axis) {
    return view.shape[axis] == x.dim(axis) &&
           (view.kind == View::Kind::kBroadcast || view.steps[axis] == 1);
  };
  return is_whole(axes->batch) && is_whole(axes->length) ? axes : std::nullopt;
}

std::optional<TokenAxes> TokenTracker::after_reshape(const Shape& from, const TokenAxes& axes,
                                                     const Shape& to) const {
  const auto [shape, apart] = parted(from, axes);
  const std::optional<int> along = axis_after_reshape(shape, apart.length, to);
  if (along && batch == 1) return TokenAxes{*along, *along};
  const Size outer = product(std::span(shape).first(apart.batch));
  for (int axis = 0; along && axis < std::ssize(to); ++axis) {
    if (axis != *along && product(std::span(to).first(axis)) == outer && exact_div(to[axis], batch))
      return TokenAxes{axis, *along, to[axis] != batch};
  }
  if (axes.is_shared || apart.length != apart.batch + 1) return std::nullopt;
  Shape merged = shape;
  merged[apart.batch] = batch * length;
  const std::optional<int> both = axis_after_reshape(merged, apart.batch, to);
  return both ? std::optional(TokenAxes{*both, *both}) : std::nullopt;
}

// Those of its elementwise inputs, and of the tables that it reads at its own token.
std::optional<TokenAxes> TokenTracker::read_by(const Formula& formula, const Op& op) const {
  std::optional<TokenAxes> found;
  for (const Formula::Term& term : formula.terms) {
    if (term.fn != Fn::kInput && term.fn != Fn::kLookup) continue;
    const Value* input = op.inputs[term.integer];
    std::optional<TokenAxes> axes = of(input);
    if (!axes || axes->is_shared) continue;
    if (term.fn == Fn::kLookup) {
      const auto walks = [&](int& axis) {
        const Token& index = formula.terms[term.arguments[axis]];
        const Size& size = input->dim(std::exchange(axis, static_cast<int>(index.integer)));
        return index.fn == Fn::kIndex && op.outputs[0]->dim(axis) == size;
      };
      const bool was_merged = axes->is_merged();
      if (!walks(axes->batch) || !walks(axes->length) || axes->is_merged() != was_merged) continue;
    }
    if (found && axes != found) return std::nullopt;
    found = axes;
  }
  return found;
}

}  // namespace reprise
