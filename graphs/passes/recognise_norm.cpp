#include "graphs/passes/matching.h"
#include "graphs/passes/passes.h"
#include "graphs/passes/statistics.h"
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

bool reads(const Expr& x, Value* value) {
  Value* source = exact_source(x);
  return source != nullptr && same_elements(source, value);
}

/// Matches what one value is divided by. All its means must be along one axis.
class NormMatcher {
 public:
  NormMatcher(Builder& b, Value* scaled) : b_(b), scaled_(scaled) {}

  /// Whether the value is y - mean(y).
  bool match_centring() {
    const Expr difference = opened(scaled_);
    uncentred = difference.fn() == Fn::kSub ? exact_source(difference[0]) : nullptr;
    return uncentred != nullptr && is_mean_of(difference[1], uncentred);
  }

  /// These give the epsilon.
  std::optional<double> match_root(const Expr& divisor) {
    const Expr root = open(divisor);
    return root.fn() == Fn::kSqrt ? match_padded_variance(root[0]) : std::nullopt;
  }

  std::optional<double> match_inverse_root(const Expr& factor) {
    const Expr inverse = open(factor);
    if (inverse.fn() == Fn::kDiv && inverse[0].as_literal() == 1) return match_root(inverse[1]);
    if (inverse.fn() == Fn::kPow && inverse[1].as_literal() == -0.5)
      return match_padded_variance(inverse[0]);
    return std::nullopt;
  }

  Value* uncentred = nullptr;  // y
  std::optional<int> axis;

 private:
  Expr open(const Expr& x) const { return opened_through_views(b_, x); }

  /// What `x` is the mean of, which may be written as a scaled sum; or null.
  Value* averaged(const Expr& x) {
    std::optional<Statistic> mean = match_statistic(b_, x, Folding::kMean);
    if (!mean) {
      const Expr scaled = open(x);
      const auto match_sum = [&](const Expr& sum, const Expr& factor) -> std::optional<Statistic> {
        const auto found = match_statistic(b_, sum, Folding::kSum);
        if (!found || !found->source->dim(found->axis).is_constant()) return std::nullopt;
        const auto length = static_cast<double>(found->source->dim(found->axis).hint());
        return factor.is_literal(scaled.fn() == Fn::kDiv ? length : 1 / length) ? found
                                                                                : std::nullopt;
      };
      mean = scaled.fn() == Fn::kDiv ? match_sum(scaled[0], scaled[1])
                                     : either_order(scaled, Fn::kMul, match_sum);
    }
    if (!mean || mean->axis != axis.value_or(mean->axis)) return nullptr;
    axis = mean->axis;
    return mean->source;
  }

  bool is_mean_of(const Expr& x, Value* value) {
    Value* source = averaged(x);
    return source != nullptr && reads(source, value);
  }

  bool is_mean_square_of(const Expr& x, Value* value) {
    Value* squares = averaged(x);
    if (squares == nullptr) return false;
    const Expr square = opened(squares);
    return square.fn() == Fn::kMul && reads(square[0], value) && reads(square[1], value);
  }

  /// mean(y²) - mean(y)², as Flax has it, which it keeps from falling below zero.
  bool is_difference_of_moments(const Expr& x) {
    const auto unclamped = either_order(open(x), Fn::kMax, [](const Expr& a, const Expr& zero) {
      return zero.as_literal() == 0 ? std::optional(a) : std::nullopt;
    });
    const Expr difference = open(unclamped.value_or(x));
    if (difference.fn() != Fn::kSub || !is_mean_square_of(difference[0], uncentred)) return false;
    const Expr square = open(difference[1]);
    return square.fn() == Fn::kMul && is_mean_of(square[0], uncentred) &&
           is_mean_of(square[1], uncentred);
  }

  std::optional<double> match_padded_variance(const Expr& sum) {
    return either_order(open(sum), Fn::kAdd, [&](const Expr& variance, const Expr& epsilon) {
      const bool fits =
          epsilon.as_literal() && (is_mean_square_of(variance, scaled_) ||
                                   (uncentred != nullptr && is_difference_of_moments(variance)));
      return fits ? epsilon.as_literal() : std::nullopt;
    });
  }

  Builder& b_;
  Value* scaled_;
};

/// The norm that `scaled` times `factor`, or divided by it, is; or null.
Value* as_norm(Builder& b, const Expr& scaled, const Expr& factor, bool divides) {
  Value* x = exact_source(scaled);
  if (x == nullptr || x->rank() == 0 || factor.fn() != Fn::kInput) return nullptr;
  NormMatcher matcher(b, x);
  const auto match = [&] {
    return divides ? matcher.match_root(factor) : matcher.match_inverse_root(factor);
  };
  std::optional<double> epsilon = matcher.match_centring() ? match() : std::nullopt;
  if (!epsilon) {  // then as an RmsNorm, along the last axis
    matcher.uncentred = nullptr;
    matcher.axis = x->rank() - 1;
    epsilon = match();
  }
  if (!epsilon) return nullptr;
  const DType dtype = scaled.dtype();
  const int last = x->rank() - 1;
  if (matcher.uncentred != nullptr) x = matcher.uncentred;
  if (arithmetic_dtype(x->dtype) != arithmetic_dtype(dtype)) x = b.cast(x, dtype);
  x = b.move_axis(x, matcher.axis.value(), last);
  const Norm norm{x->shape, matcher.uncentred != nullptr, *epsilon, Formula::of_input(x->dtype),
                  Formula::of_core(dtype)};
  return b.move_axis(b.add(norm, {x})[0], last, *matcher.axis);
}

/// The same, where the factor may already hold the norm's scale.
Value* as_scaled_norm(Builder& b, const Expr& scaled, const Expr& factor) {
  if (Value* norm = as_norm(b, scaled, factor, false)) return norm;
  if (opened(scaled).fn() != Fn::kSub) return nullptr;
  return either_order(opened_through_views(b, factor), Fn::kMul,
                      [&](const Expr& inverse, const Expr& scale) {
                        Value* norm = as_norm(b, scaled, inverse, false);
                        return norm != nullptr ? b.map(norm->shape, norm * scale) : nullptr;
                      });
}

}  // namespace

void recognise_norm(Rewriter& r, const Op& op) {
  if (op.as<Map>() == nullptr || !is_float(op.outputs[0]->dtype)) return;
  const Expr root = expr_of(op);
  Value* norm = root.fn() == Fn::kDiv
                    ? as_norm(r, root[0], root[1], true)
                    : either_order(root, Fn::kMul, [&](const Expr& scaled, const Expr& factor) {
                        return as_scaled_norm(r, scaled, factor);
                      });
  if (norm != nullptr) r.replace(op, norm);
}

}  // namespace reprise
