#include "graphs/passes/matching.h"
#include "graphs/passes/passes.h"
#include "ops/primitives/cpu.h"
#include "ops/primitives/view/layout.h"

namespace reprise {
namespace {

/// The value that `x` reads, before any casts that lose nothing; or null.
Value* exact_source(const Expr& x) {
  const Expr inner = opened(x);
  if (is_float_cast(inner) && size_of(inner.dtype()) > size_of(inner[0].dtype())) {
    if (Value* source = exact_source(inner[0])) return source;
  }
  return x.fn() == Fn::kInput ? x.value() : nullptr;
}

/// If `x` reads one number for each row, from a tensor that holds them in order, that tensor.
Value* per_row(const Expr& x) {
  if (x.fn() != Fn::kInput || x.value()->rank() == 0) return nullptr;
  Layout layout = trace(x.value());
  if (!layout.is_constant_along(layout.axes.size() - 1)) return nullptr;
  layout.axes.pop_back();
  return layout.is_whole() ? layout.base : nullptr;
}

Expr opened_per_row(const Expr& x) {
  Value* rows = per_row(x);
  return rows != nullptr ? opened(rows) : x;
}

/// What `x` is the mean of, along its last axis; or null.
Value* averaged(const Expr& x) {
  const Value* rows = per_row(x);
  const Reduce* reduce = rows != nullptr ? rows->from<Reduce>() : nullptr;
  return reduce != nullptr && reduce->kind == Folding::kMean ? rows->op->inputs[0] : nullptr;
}

/// The epsilon, if `sum` is mean(x²) + epsilon.
std::optional<double> match_variance(const Expr& sum, const Value* x) {
  return either_order(opened_per_row(sum), Fn::kAdd,
                      [&](const Expr& mean, const Expr& epsilon) -> std::optional<double> {
                        Value* squares = averaged(mean);
                        if (squares == nullptr) return std::nullopt;
                        const Expr square = opened(squares);
                        const bool of_x = square.fn() == Fn::kMul && exact_source(square[0]) == x &&
                                          exact_source(square[1]) == x;
                        return of_x ? epsilon.as_literal() : std::nullopt;
                      });
}

std::optional<double> match_root(const Expr& divisor, const Value* x) {
  const Expr root = opened_per_row(divisor);
  return root.fn() == Fn::kSqrt ? match_variance(root[0], x) : std::nullopt;
}

std::optional<double> match_inverse_root(const Expr& factor, const Value* x) {
  const Expr inverse = opened_per_row(factor);
  if (inverse.fn() == Fn::kDiv && inverse[0].as_literal() == 1) return match_root(inverse[1], x);
  if (inverse.fn() == Fn::kPow && inverse[1].as_literal() == -0.5)
    return match_variance(inverse[0], x);
  return std::nullopt;
}

struct Found {
  Value* x;
  double epsilon;
};

std::optional<Found> match_rms(const Expr& root) {
  const auto scaled_by = [](auto match) {
    return [match](const Expr& scaled, const Expr& statistic) -> std::optional<Found> {
      Value* x = exact_source(scaled);
      const std::optional<double> epsilon = x != nullptr ? match(statistic, x) : std::nullopt;
      return epsilon ? std::optional(Found{x, *epsilon}) : std::nullopt;
    };
  };
  if (root.fn() == Fn::kDiv) return scaled_by(match_root)(root[0], root[1]);
  return either_order(root, Fn::kMul, scaled_by(match_inverse_root));
}

/// y, if `x` is y - mean(y); or null.
Value* before_centring(Value* x) {
  const Expr difference = opened(x);
  if (difference.fn() != Fn::kSub) return nullptr;
  Value* whole = averaged(difference[1]);
  Value* y = exact_source(difference[0]);
  return whole != nullptr && exact_source(whole) == y ? y : nullptr;
}

}  // namespace

void recognise_norm(Rewriter& r, const Op& op) {
  const Value& result = *op.outputs[0];
  if (op.as<Map>() == nullptr || !is_float(result.dtype) || result.rank() == 0) return;
  const std::optional<Found> found = match_rms(expr_of(op));
  if (!found) return;
  Value* uncentred = before_centring(found->x);
  Value* x = uncentred != nullptr ? uncentred : found->x;
  if (arithmetic_dtype(x->dtype) != arithmetic_dtype(result.dtype)) x = r.cast(x, result.dtype);
  const Norm norm{result.shape, uncentred != nullptr, found->epsilon, Formula::of_input(x->dtype),
                  Formula::of_core(result.dtype)};
  r.replace(op, r.add(norm, {x})[0]);
}

}  // namespace reprise
