// The builder's maps, and the data movement that is written as maps.
#include <algorithm>
#include <limits>

#include "ops/ir/builder.h"
#include "ops/primitives/view/layout.h"
#include "runtime/support/error.h"

namespace reprise {
namespace {

std::optional<Expr> as_scalar(Value* value) {
  if (value->dtype == DType::kString) return std::nullopt;  // no address goes into kernel source
  constexpr int64_t kMostElements = 64;  // of a constant, such as a shape, that one is picked from
  const Layout layout = trace(value);
  const Value* base = layout.base;
  if (const auto* weight = base->from<Weight>()) {
    const int64_t elements = product(base->shape).hint();
    const bool picks_one = product(value->shape) == 1 && layout.offset.is_constant();
    if (elements == 1 || (picks_one && elements <= kMostElements))
      return literal_from(weight->constant->make(), elements == 1 ? 0 : layout.offset.hint());
  }
  const auto* map = base->from<Map>();
  if (map != nullptr && map->formula.terms.size() == 1 && map->formula.contains(Fn::kLiteral)) {
    return to_expr(map->formula, {});
  }
  return std::nullopt;
}

/// A table of one value or none need not be read, unless reading it checks an index.
Expr folded_lookup(const Expr& lookup) {
  const std::optional<Expr> scalar =
      product(lookup.value()->shape) == 0 ? literal(0, lookup.dtype()) : as_scalar(lookup.value());
  std::vector<Value*> inputs;
  return scalar && !to_formula(lookup, inputs).can_fault() ? *scalar : lookup;
}

}  // namespace

Expr Builder::bind(const Shape& shape, const Expr& element) {
  std::map<const Value*, Expr> bound;
  return transform(element, [&](const Expr& node) -> Expr {
    if (node.fn() == Fn::kIndex && shape.at(node.token().integer) == 1) return integer_literal(0);
    if (node.fn() == Fn::kLookup) return folded_lookup(node);
    if (node.fn() != Fn::kInput) return node;
    if (const auto found = bound.find(node.value()); found != bound.end()) return found->second;
    Value* wide = broadcast(node.value(), shape);
    return bound.emplace(node.value(), as_scalar(node.value()).value_or(wide)).first->second;
  });
}

Value* Builder::map(const Expr& element) {
  Shape shape;
  for (const Expr& node : nodes_of(element)) {
    if (node.fn() == Fn::kInput) shape = broadcast_shape(shape, node.value()->shape);
  }
  return map(shape, element);
}

Value* Builder::map(const Shape& shape, const Expr& element) {
  if (element.fn() == Fn::kInput) return broadcast(element.value(), shape);
  const Expr bound = bind(shape, element);
  return bound.fn() == Fn::kInput ? bound.value() : materialise(shape, bound);
}

Value* Builder::materialise(const Shape& shape, const Expr& element) {
  std::vector<Value*> inputs;
  Formula formula = to_formula(bind(shape, element), inputs);
  return add(Map{shape, std::move(formula)}, std::move(inputs))[0];
}

Value* Builder::sizes(const Shape& elements, const Shape& shape, DType dtype) {
  if (is_static(elements))
    return constant(Tensor::from_integers(dtype, hints(shape), hints(elements)));
  Expr element = size_expr(elements.back());
  for (auto index = std::ssize(elements) - 1; index-- > 0;) {
    element =
        select(equals(position(0), integer_literal(index)), size_expr(elements[index]), element);
  }
  return reshape(map({std::ssize(elements)}, reprise::cast(element, dtype)), shape);
}

Value* Builder::concat(std::vector<Value*> parts, int axis) {
  constexpr size_t kMostInOneMap = 8;
  Shape shape = parts.at(0)->shape;
  Size total;
  for (const Value* part : parts) {
    require(part->rank() == parts[0]->rank() && part->dtype == parts[0]->dtype,
            Status::kInvalidModel, "{} and {} cannot be concatenated", *parts[0], *part);
    shape[axis] = part->shape[axis];
    require(guards.equal(shape, part->shape), Status::kBadRequest,
            "the shapes {} and {} differ outside axis {}", hints(parts[0]->shape),
            hints(part->shape), axis);
    total += part->shape[axis];
  }
  shape[axis] = total;
  if (total == 0) return parts[0];
  std::erase_if(parts, [&](const Value* part) { return part->shape[axis] == 0; });
  if (parts.size() == 1) return parts[0];
  if (parts.size() > kMostInOneMap) {
    std::vector<Value*> groups;
    for (auto first = parts.begin(); first != parts.end();) {
      const auto last = first + std::min<ptrdiff_t>(kMostInOneMap, parts.end() - first);
      groups.push_back(concat({first, last}, axis));
      first = last;
    }
    return concat(groups, axis);
  }
  std::optional<Expr> element;
  Size end = total;
  for (size_t index = parts.size(); index-- > 0;) {
    const Size begin = end - parts[index]->shape[axis];
    std::vector<Expr> at = positions(parts[0]->rank());
    at[axis] = at[axis] - size_expr(begin);
    const Expr part = lookup(parts[index], at);
    element = element ? select(position(axis) < size_expr(end), part, *element) : part;
    end = begin;
  }
  return map(shape, element.value());
}

Value* Builder::gather(Value* table, Value* indices, int axis) {
  const Size& size = table->shape[axis];
  Shape shape(table->shape.begin(), table->shape.begin() + axis);
  shape.insert(shape.end(), indices->shape.begin(), indices->shape.end());
  shape.insert(shape.end(), table->shape.begin() + axis + 1, table->shape.end());
  const std::optional<Expr> only = product(indices->shape) == 1 ? as_scalar(indices) : std::nullopt;
  if (only && is_integer(only->dtype())) {
    const int64_t index = only->token().integer;
    require(index < 0 ? !guards.less(size + index, 0) : guards.less(index, size),
            Status::kBadRequest, "the index {} is out of range for an axis of size {}", index,
            size.hint());
    return reshape(slice(table, axis, index < 0 ? size + index : index, 1), shape);
  }
  Shape spread = indices->shape;
  spread.resize(shape.size() - axis, 1);
  std::vector<Expr> at = positions(axis);
  at.push_back(checked_index(reshape(indices, spread), size));
  for (int rest = axis + indices->rank(); rest < std::ssize(shape); ++rest)
    at.push_back(position(rest));
  return map(shape, lookup(table, at));
}

Value* Builder::pad(Value* x, const Shape& before, const Shape& after, const Expr& filler) {
  Shape shape = x->shape;
  std::vector<Expr> at = positions(x->rank());
  Expr inside = literal(1, DType::kBool);
  for (int axis = 0; axis < x->rank(); ++axis) {
    shape[axis] += before[axis] + after[axis];
    at[axis] = at[axis] - size_expr(before[axis]);
    if (before[axis] != 0) inside = inside & (0.0 <= at[axis]);
    if (after[axis] != 0) inside = inside & (at[axis] < size_expr(x->shape[axis]));
  }
  return inside.fn() == Fn::kLiteral ? x : map(shape, select(inside, lookup(x, at), filler));
}

std::vector<Expr> positions(int rank) {
  std::vector<Expr> result;
  result.reserve(rank);
  for (int axis = 0; axis < rank; ++axis) result.push_back(position(axis));
  return result;
}

Expr lowest(DType dtype) {
  if (is_float(dtype)) return literal(-std::numeric_limits<double>::infinity(), dtype);
  return literal(finite_range(dtype).first, dtype);
}

Expr highest(DType dtype) {
  if (is_float(dtype)) return literal(std::numeric_limits<double>::infinity(), dtype);
  return literal(finite_range(dtype).second, dtype);  // which saturates where that was rounded up
}

}  // namespace reprise
