#include "graphs/passes/inlining.h"

#include <algorithm>

#include "graphs/passes/index_checks.h"

namespace reprise {
namespace {

/// The position along `axis` of the view's input, from the positions in its result.
std::optional<Expr> position_before(const View& view, const Shape& from, int axis) {
  switch (view.kind) {
    case View::Kind::kTranspose:
      return position(static_cast<int>(std::ranges::find(view.axes, axis) - view.axes.begin()));
    case View::Kind::kSlice:
      return position(axis) * integer_literal(view.steps[axis]) + size_expr(view.starts[axis]);
    case View::Kind::kBroadcast: return from[axis] == 1 ? integer_literal(0) : position(axis);
    case View::Kind::kReshape: break;
  }
  if (from[axis] == 1) return integer_literal(0);
  const std::optional<int> after = axis_after_reshape(from, axis, view.shape);
  return after ? std::optional(position(*after)) : std::nullopt;
}

std::optional<Expr> through_view(Builder& b, const Op& op, const Expr& element) {
  const View& view = *op.as<View>();
  bool possible = true;
  std::map<const Value*, Value*> viewed;
  const Expr result = transform(element, [&](const Expr& node) -> Expr {
    if (node.fn() == Fn::kIndex) {
      const std::optional<Expr> before =
          position_before(view, op.inputs[0]->shape, static_cast<int>(node.token().integer));
      possible &= before.has_value();
      return before.value_or(node);
    }
    if (node.fn() != Fn::kInput) return node;
    Value*& moved = viewed[node.value()];
    if (moved == nullptr) moved = b.view(view, node.value());
    return moved;
  });
  return possible ? std::optional(result) : std::nullopt;
}

}  // namespace

std::optional<int> axis_after_reshape(const Shape& from, int axis, const Shape& to) {
  const Size outer = product(std::span(from).first(axis));
  Size seen = 1;
  for (int after = 0; after < std::ssize(to); seen *= to[after++]) {
    if (seen == outer && to[after] == from[axis]) return after;
  }
  return std::nullopt;
}

Expr at_indices(const Expr& element, const std::vector<Expr>& indices) {
  return transform(element, [&](const Expr& node) {
    if (node.fn() == Fn::kIndex) return indices[node.token().integer];
    return node.fn() == Fn::kInput ? lookup(node.value(), indices) : node;
  });
}

Value* same_view_of(Builder& b, Value* base, const Value* value) {
  const auto* view = value->from<View>();
  return view == nullptr ? base : b.view(*view, same_view_of(b, base, value->op->inputs[0]));
}

bool is_private(const Value* value) {
  while (value->uses == 1 && value->from<View>() != nullptr) value = value->op->inputs[0];
  return value->uses == 1;
}

std::optional<Expr> formula_behind(Builder& b, Value* value) {
  const Value* base = behind_views(value);
  return base->from<Map>() != nullptr ? through_views(b, value, expr_of(*base->op)) : std::nullopt;
}

std::optional<Expr> through_views(Builder& b, const Value* value, const Expr& of_base) {
  std::vector<const Op*> views;
  for (; value->from<View>() != nullptr; value = value->op->inputs[0]) views.push_back(value->op);
  std::optional<Expr> element = of_base;
  if (views.empty()) return element;
  for (size_t index = views.size(); element && index-- > 0;)
    element = through_view(b, *views[index], *element);
  if (!element) return std::nullopt;
  element = b.bind(views[0]->outputs[0]->shape, *element);
  const bool in_place = std::ranges::all_of(nodes_of(*element), [](const Expr& node) {
    return node.fn() != Fn::kInput || is_addressable(node.value());
  });
  return in_place ? element : std::nullopt;
}

void inline_inputs(Rewriter& r, const Op& op, const Worthwhile& worthwhile) {
  const auto* map = op.as<Map>();
  if (map == nullptr) return;
  Expr element = expr_of(op);
  bool changed = false;
  for (const Formula::Term& term : map->formula.terms) {
    if (term.fn != Fn::kInput && term.fn != Fn::kLookup) continue;
    const bool is_table = term.fn == Fn::kLookup;
    Value* input = op.inputs[term.integer];
    const auto* source = behind_views(input)->from<Map>();
    // A table is also read outside its range, where a check would fail for no reason.
    if (source == nullptr || (is_table && source->formula.can_fault()) ||
        !worthwhile(op, input, is_table))
      continue;
    const std::optional<Expr> inner = formula_behind(r, input);
    if (!inner) continue;
    bool is_unchecked = false;
    const Expr fused = transform(element, [&](const Expr& node) {
      if (node.fn() != term.fn || node.value() != input) return node;
      if (!is_table) return *inner;
      Expr picked = at_indices(*inner, node.arguments());
      is_unchecked |= drops_check(r, map->shape, node, picked);
      return picked;
    });
    if (is_unchecked || !is_modest(fused)) continue;
    element = fused;
    changed = true;
  }
  if (changed) r.replace(op, r.map(map->shape, element));
}

Expr substitute(const Expr& root, const Value* value, const Expr& replacement) {
  return transform(root, [&](const Expr& node) {
    return node.fn() == Fn::kInput && node.value() == value ? replacement : node;
  });
}

Expr with_core(const Expr& epilogue, const Expr& replacement) {
  return transform(epilogue,
                   [&](const Expr& node) { return node.fn() == Fn::kCore ? replacement : node; });
}

Expr replace_node(const Expr& root, const Expr& old, const Expr& replacement) {
  return transform(root, [&](const Expr& node) {
    return node.identity() == old.identity() ? replacement : node;
  });
}

bool is_modest(const Expr& root) {
  constexpr size_t kMostNodes = 200;
  constexpr size_t kMostInputs = 16;
  const std::vector<Expr> nodes = nodes_of(root);
  std::set<const Value*> inputs;
  for (const Expr& node : nodes) inputs.insert(node.value());
  return nodes.size() <= kMostNodes && inputs.size() <= kMostInputs;
}

bool is_elementwise(const Formula& formula) {
  return !formula.contains(Fn::kIndex) && !formula.contains(Fn::kLookup) && !formula.can_fault();
}

Value* as_constant_vector(Builder& b, Value* value) {
  const Layout layout = trace(value);
  if (!layout.base->is_constant || !value->dim(-1).is_constant() || !layout.offset.is_constant())
    return nullptr;
  for (int axis = 0; axis + 1 < value->rank(); ++axis) {
    if (!layout.is_constant_along(axis)) return nullptr;
    value = b.slice(value, axis, 0, 1);
  }
  return b.reshape(value, {value->dim(-1)});
}

}  // namespace reprise
