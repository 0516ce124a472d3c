// Rules for tensors that are the same along an axis. A model that is exported without its mask
// makes one of ones, and these let all that follows from it fold.
#include "graphs/passes/uniform_values.h"

#include <algorithm>

#include "graphs/passes/index_checks.h"
#include "graphs/passes/inlining.h"
#include "graphs/passes/passes.h"
#include "ops/ir/evaluator.h"
#include "ops/ir/stages.h"
#include "ops/primitives/view/layout.h"

namespace reprise {
namespace {

bool can_fault(const Expr& index) {
  return std::ranges::any_of(nodes_of(index), [](const Expr& node) {
    return node.fn() == Fn::kCheckedIndex || node.fn() == Fn::kCheckedDivisor;
  });
}

/// The lookup without the axes along which its table only repeats itself, if it has any.
std::optional<Expr> narrowed_lookup(Builder& b, const Shape& shape, const Expr& read) {
  Value* table = read.value();
  const Layout layout = trace(table);
  if (product(layout.base->shape) == 1 && layout.base->is_constant) {
    Expr only = b.reshape(layout.base, {});
    if (!drops_check(b, shape, read, only)) return only;
  }
  std::vector<Expr> at = read.arguments();
  for (int axis = 0; axis < table->rank(); ++axis) {
    if (table->dim(axis) == 1 || !layout.is_constant_along(axis) || can_fault(at[axis])) continue;
    table = b.slice(table, axis, 0, 1);
    at[axis] = integer_literal(0);
  }
  return table == read.value() ? std::nullopt : std::optional(lookup(table, at));
}

}  // namespace

bool is_all_zeros(Builder& b, Value* value) {
  constexpr int64_t kMostElements = 1 << 20;
  if (const auto* map = value->from<Map>(); map != nullptr && value->op->inputs.empty()) {
    if (expr_of(*value->op).as_literal() == 0) return true;
  }
  if (!value->is_constant || product(value->shape).hint() > kMostElements) return false;
  Stages stages(b, {}, nullptr);
  const Tensor elements = Evaluator(b.graph, {}, stages).tensor(value);
  for (int64_t index = 0; index < elements.count(); ++index) {
    if (elements.double_at(index) != 0) return false;
  }
  return true;
}

void narrow_lookups(Rewriter& r, const Op& op) {
  const auto* map = op.as<Map>();
  if (map == nullptr || !map->formula.contains(Fn::kLookup)) return;
  bool changed = false;
  const Expr element = transform(expr_of(op), [&](const Expr& node) {
    const auto narrowed =
        node.fn() == Fn::kLookup ? narrowed_lookup(r, map->shape, node) : std::nullopt;
    changed |= narrowed.has_value();
    return narrowed.value_or(node);
  });
  if (changed) r.replace(op, r.map(map->shape, element));
}

void drop_zero_bias(Rewriter& r, const Op& op) {
  constexpr size_t kBias = Attention::kBias;
  if (op.as<Attention>() == nullptr || op.inputs.size() != kBias + 1) return;
  if (is_all_zeros(r, behind_views(op.inputs[kBias])))
    r.replace(op, r.add(op.attributes, {op.inputs.begin(), op.inputs.begin() + kBias})[0]);
}

}  // namespace reprise
