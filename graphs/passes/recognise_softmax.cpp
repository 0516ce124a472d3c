#include <limits>

#include "graphs/passes/matching.h"
#include "graphs/passes/passes.h"
#include "graphs/passes/statistics.h"
#include "ops/primitives/view/layout.h"

namespace reprise {
namespace {

/// x, if `shifted` is x - max(x) along `axis`; or null. JAX also takes the maximum with -∞.
Value* before_shift(Builder& b, const Expr& shifted, int axis) {
  const Expr difference = opened(shifted);
  if (difference.fn() != Fn::kSub || difference[0].fn() != Fn::kInput) return nullptr;
  const std::optional<Expr> bare = either_order(
      opened_through_views(b, difference[1]), Fn::kMax, [](const Expr& peak, const Expr& floor) {
        const bool is_idle = floor.as_literal() == -std::numeric_limits<double>::infinity();
        return is_idle ? std::optional(peak) : std::nullopt;
      });
  const auto peak = match_statistic(b, bare.value_or(difference[1]), Folding::kMax);
  Value* x = difference[0].value();
  return peak && peak->axis == axis && same_elements(peak->source, x) ? x : nullptr;
}

}  // namespace

void recognise_softmax(Rewriter& r, const Op& op) {
  if (const auto* softmax = op.as<Softmax>(); softmax != nullptr && !softmax->zero_masked_rows) {
    if (Value* x = before_shift(r, op.inputs[0], op.inputs[0]->rank() - 1))
      r.replace(op, r.add(*softmax, {x})[0]);
  }
  if (op.as<Map>() == nullptr || !is_float(op.outputs[0]->dtype)) return;
  const Expr root = expr_of(op);
  const bool is_log = root.fn() == Fn::kSub;
  if ((!is_log && root.fn() != Fn::kDiv) || root[0].fn() != Fn::kInput) return;
  if (opened(root[0]).fn() != (is_log ? Fn::kSub : Fn::kExp)) return;
  const Expr logarithm = is_log ? opened_through_views(r, root[1]) : root[1];
  if (is_log && logarithm.fn() != Fn::kLog) return;
  const auto total = match_statistic(r, is_log ? logarithm[0] : root[1], Folding::kSum);
  if (!total) return;
  const Expr power = opened(total->source);
  if (power.fn() != Fn::kExp || !same_tree(power[0], is_log ? root[0] : opened(root[0])[0])) return;
  if (Value* x = before_shift(r, power[0], total->axis))
    r.replace(op, r.softmax(x, total->axis, is_log));
}

}  // namespace reprise
