#include "loaders/onnx/compose/slice_assignment.h"

#include <algorithm>

#include "ops/ir/shifted_read.h"

namespace reprise {
namespace {

/// The position along an axis of the indices, as a symbol that no request has.
constexpr int kFirstPositionSymbol = 1 << 30;
Size position_symbol(int axis) { return Size::symbol(kFirstPositionSymbol + axis, 0); }

/// `size` where the position along `axis` is 1, and any other is 0.
Size at_unit(const Size& size, int axis) {
  return size.substitute([&](int symbol, int64_t hint) -> Size {
    if (symbol < kFirstPositionSymbol) return Size::symbol(symbol, hint);
    return symbol - kFirstPositionSymbol == axis ? 1 : 0;
  });
}

/// The position in a view's input.
std::optional<Shape> before_view(const View& view, const Shape& from, const Shape& at) {
  Shape before(from.size(), 0);
  size_t next = 0;
  const auto skip_ones = [&] {
    while (next < at.size() && view.shape[next] == 1) ++next;
  };
  for (size_t axis = 0; axis < from.size(); ++axis) {
    if (view.kind == View::Kind::kTranspose) {
      before[view.axes[axis]] = at[axis];
    } else if (view.kind == View::Kind::kSlice) {
      before[axis] = view.starts[axis] + at[axis] * view.steps[axis];
    } else if (from[axis] != 1 && view.kind == View::Kind::kBroadcast) {
      before[axis] = at[axis];
    } else if (from[axis] != 1) {
      skip_ones();
      if (next == at.size() || view.shape[next] != from[axis]) return std::nullopt;
      before[axis] = at[next++];
    }
  }
  return before;
}

/// A stored element, if the tensor rises evenly along each axis on which `at` is not fixed.
std::optional<Size> stored_element(const Constant& constant, const Shape& at) {
  constexpr int64_t kMostElements = 1 << 20;
  if (element_count(constant.shape) > kMostElements) return std::nullopt;
  const Tensor tensor = constant.make();
  const Dims strides = dense_strides(constant.shape);
  int64_t origin = 0;
  for (size_t axis = 0; axis < at.size(); ++axis) {
    if (!at[axis].is_constant()) continue;
    if (at[axis].hint() < 0 || at[axis].hint() >= constant.shape[axis]) return std::nullopt;
    origin += at[axis].hint() * strides[axis];
  }
  const auto stored = [&](int64_t index) {  // beyond these, no index is in range
    return std::clamp(tensor.integer_at(index), -(int64_t{1} << 40), int64_t{1} << 40);
  };
  Size element = stored(origin);
  std::vector<std::pair<int64_t, int64_t>> grid{{origin, stored(origin)}};  // where, and what
  for (size_t axis = 0; axis < at.size(); ++axis) {
    if (at[axis].is_constant() || constant.shape[axis] == 1) continue;
    const int64_t step = stored(origin + strides[axis]) - stored(origin);
    element += at[axis] * step;
    const size_t layer = grid.size();
    for (size_t index = 0; index < layer * (constant.shape[axis] - 1); ++index)
      grid.emplace_back(grid[index].first + strides[axis], grid[index].second + step);
  }
  const auto holds = [&](const auto& entry) { return stored(entry.first) == entry.second; };
  return std::ranges::all_of(grid, holds) ? std::optional(element) : std::nullopt;
}

/// Finds an element of a tensor of int64 as a polynomial in its position.
class IndexReader {
 public:
  std::optional<Size> element(const Value* value, const Shape& at) {
    if (value->dtype != DType::kInt64 || ++work_ > kMostWork) return std::nullopt;
    const Op& op = *value->op;
    if (const auto* weight = op.as<Weight>()) return stored_element(*weight->constant, at);
    if (const auto* map = op.as<Map>()) return term(to_expr(map->formula, op.inputs), at);
    if (op.as<View>() == nullptr) return std::nullopt;
    const std::optional<Shape> before = before_view(*op.as<View>(), op.inputs[0]->shape, at);
    return before ? element(op.inputs[0], *before) : std::nullopt;
  }

 private:
  static constexpr int kMostWork = 256;

  std::optional<Size> term(const Expr& x, const Shape& at) {
    if (++work_ > kMostWork) return std::nullopt;
    if (x.fn() == Fn::kIndex) return at[x.token().integer];
    if (x.fn() == Fn::kInput) return element(x.value(), at);
    if (x.fn() == Fn::kSelect) {
      const std::optional<Size> condition = term(x[0], at);
      return condition ? term(x[*condition == 0 ? 2 : 1], at) : std::nullopt;
    }
    if (x.arguments().empty() && x.fn() != Fn::kLookup) return as_size(x);
    Shape operands;
    for (const Expr& argument : x.arguments()) {
      const std::optional<Size> operand = term(argument, at);
      if (!operand) return std::nullopt;
      operands.push_back(*operand);
    }
    switch (x.fn()) {
      case Fn::kLookup: return element(x.value(), operands);
      case Fn::kAdd: return operands[0] + operands[1];
      case Fn::kSub: return operands[0] - operands[1];
      case Fn::kMul: return operands[0] * operands[1];
      default: break;
    }
    if (!is_static(operands)) return std::nullopt;
    if (x.fn() == Fn::kLess) return operands[0].hint() < operands[1].hint() ? 1 : 0;
    if (x.fn() == Fn::kEqual) return operands[0] == operands[1] ? 1 : 0;
    return std::nullopt;
  }

  int work_ = 0;
};

/// The entries of one of the data's axes that are written.
struct Stretch {
  Size start, count = 1;
  int64_t step = 1;
  int update_axis = -1;  // if there is more than one
};

std::optional<Stretch> stretch_along(Guards& guards, const Value* indices, int axis,
                                     const Size& size) {
  const int rank = indices->rank() - 1;
  Shape at(rank + 1, axis);
  for (int along = 0; along < rank; ++along)
    at[along] = indices->dim(along) == 1 ? 0 : position_symbol(along);
  const std::optional<Size> index = IndexReader().element(indices, at);
  if (!index) return std::nullopt;
  Stretch stretch{at_unit(*index, -1)};
  for (int along = 0; along < rank && stretch.update_axis < 0; ++along) {
    const Size step = at_unit(*index, along) - stretch.start;
    if (step.is_constant() && step.hint() > 0 && *index == stretch.start + at[along] * step)
      stretch = {stretch.start, indices->dim(along), step.hint(), along};
  }
  if (stretch.update_axis < 0 && *index != stretch.start) return std::nullopt;
  if (guards.less(stretch.start, 0)) stretch.start += size;
  const Size last = stretch.start + (stretch.count - 1) * stretch.step;
  return !guards.less(stretch.start, 0) && guards.less(last, size) ? std::optional(stretch)
                                                                   : std::nullopt;
}

}  // namespace

Value* assign_slice(Builder& b, Value* data, Value* indices, Value* updates) {
  if (data->dtype != updates->dtype || product(updates->shape) == 0) return nullptr;
  const int grid_rank = indices->rank() - 1;
  const auto depth = static_cast<int>(indices->dim(-1).hint());
  std::vector<Expr> at(grid_rank, integer_literal(0));
  std::vector<int> walked;  // the axes of the updates, in the order of the data's
  Expr inside = literal(1, DType::kBool);
  for (int axis = 0; axis < depth; ++axis) {
    const std::optional<Stretch> stretch = stretch_along(b.guards, indices, axis, data->dim(axis));
    if (!stretch || std::ranges::count(walked, stretch->update_axis) > 0) return nullptr;
    const Expr offset = position(axis) - size_expr(stretch->start);
    const Expr step = integer_literal(stretch->step);
    const Size span = stretch->count * stretch->step;
    if (stretch->start != 0) inside = inside & (0.0 <= offset);
    if (stretch->start + span != data->dim(axis)) inside = inside & (offset < size_expr(span));
    if (stretch->step > 1) inside = inside & equals(offset % step, 0.0);
    if (stretch->update_axis < 0) continue;
    walked.push_back(stretch->update_axis);
    at[stretch->update_axis] = offset / step;
  }
  // Along any other axis, the updates would go to one place again and again.
  for (int axis = 0; axis < grid_rank; ++axis) {
    if (indices->dim(axis) != 1 && std::ranges::count(walked, axis) == 0) return nullptr;
  }
  if (inside.as_literal() == 1 && std::ranges::is_sorted(walked))
    return b.reshape(updates, data->shape);
  for (int axis = depth; axis < data->rank(); ++axis) at.push_back(position(axis));
  return b.map(data->shape, select(inside, lookup(updates, at), data));
}

}  // namespace reprise
