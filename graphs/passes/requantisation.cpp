// Rules for quantisers of values that need not leave their codes.
#include <algorithm>
#include <cmath>

#include "graphs/passes/inlining.h"
#include "graphs/passes/matching.h"
#include "graphs/passes/passes.h"
#include "ops/primitives/map/quantisers.h"

namespace reprise {
namespace {

/// Between 8-bit integers and floats, with one positive scale.
struct Steps {
  double scale, zero;

  bool operator==(const Steps&) const = default;
};

/// The steps of a map that only quantises its input, over the whole range of its codes.
std::optional<Steps> match_quantiser(const Op& op) {
  const auto* map = op.as<Map>();
  const DType dtype = op.outputs[0]->dtype;
  if (map == nullptr || !is_quantised(dtype) || !is_integer(dtype)) return std::nullopt;
  const Formula formula = with_quantisers(map->formula).value_or(map->formula);
  const auto argument = [&](const Formula::Term& term, int index) -> const Formula::Term& {
    return formula.terms[term.arguments[index]];
  };
  if (formula.terms.back().fn != Fn::kCast) return std::nullopt;
  const Formula::Term& quantiser = argument(formula.terms.back(), 0);
  if (!is_quantiser(quantiser) || !stays_within(formula, quantiser, dtype) ||
      argument(quantiser, 1).fn != Fn::kLiteral ||
      std::pair(argument(quantiser, 2).real, argument(quantiser, 3).real) != finite_range(dtype))
    return std::nullopt;
  const Formula::Term* x = &argument(quantiser, 0);
  if (x->fn == Fn::kCast && is_half_width(argument(*x, 0).dtype)) x = &argument(*x, 0);
  if (x->fn != Fn::kDiv || argument(*x, 0).fn != Fn::kInput || argument(*x, 1).fn != Fn::kLiteral)
    return std::nullopt;
  const double scale = argument(*x, 1).real;
  const bool is_usual = scale > 0 && std::isnormal(static_cast<float>(scale * 256)) &&
                        std::isnormal(static_cast<float>(scale));
  return is_usual ? std::optional(Steps{scale, argument(quantiser, 1).real}) : std::nullopt;
}

/// The codes that `value` dequantises by these steps, under the same views; else null.
Value* codes_behind(Builder& b, Value* value, const Steps& steps, DType dtype) {
  if (const auto* view = value->from<View>()) {
    Value* codes = codes_behind(b, value->op->inputs[0], steps, dtype);
    return codes != nullptr ? b.view(*view, codes) : nullptr;
  }
  Expr x = opened(value);
  if (is_float_cast(x)) x = Expr(x[0]);
  const bool is_same = x.fn() == Fn::kMul && x[1].as_literal() == steps.scale &&
                       x[0].fn() == Fn::kSub && x[0][1].as_literal() == steps.zero &&
                       x[0][0].fn() == Fn::kCast && x[0][0][0].fn() == Fn::kInput &&
                       x[0][0][0].dtype() == dtype;
  return is_same ? x[0][0][0].value() : nullptr;
}

/// `x`, if it is the greatest of some elements of one table, as the same of `codes_of` that table.
std::optional<Expr> pooled_codes(const Expr& x, DType dtype,
                                 const std::function<Value*(Value*)>& codes_of) {
  if (x.as_literal() == -HUGE_VAL) return lowest(dtype);
  if (x.fn() == Fn::kLookup) return lookup(codes_of(x.value()), x.arguments());
  if (x.fn() != Fn::kMax && x.fn() != Fn::kSelect) return std::nullopt;
  const size_t first = x.fn() == Fn::kSelect ? 1 : 0;
  const std::optional<Expr> a = pooled_codes(x[first], dtype, codes_of);
  const std::optional<Expr> b = a ? pooled_codes(x[first + 1], dtype, codes_of) : std::nullopt;
  if (!b) return std::nullopt;
  return x.fn() == Fn::kMax ? maximum(*a, *b) : select(x[0], *a, *b);
}

}  // namespace

void keep_codes(Rewriter& r, const Op& op) {
  const std::optional<Steps> steps = match_quantiser(op);
  if (!steps) return;
  const DType dtype = op.outputs[0]->dtype;
  Value* x = op.inputs[0];
  if (Value* codes = codes_behind(r, x, *steps, dtype)) return r.replace(op, codes);

  const Op& pool = *behind_views(x)->op;
  if (pool.as<Map>() == nullptr || pool.inputs.size() != 1 || !is_private(x) ||
      expr_of(pool).fn() != Fn::kMax)
    return;
  Value* codes = codes_behind(r, pool.inputs[0], *steps, dtype);
  if (codes == nullptr && !is_private(pool.inputs[0])) return;
  const std::optional<Expr> pooled = pooled_codes(expr_of(pool), dtype, [&](Value* table) {
    return codes != nullptr ? codes : codes = r.map(substitute(expr_of(op), x, table));
  });
  if (pooled) r.replace(op, same_view_of(r, r.map(pool.outputs[0]->shape, *pooled), x));
}

}  // namespace reprise
