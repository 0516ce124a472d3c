// PyTorch's exporters write atan2(y, x) as x < 0 ? (y > 0 ? t + π : t - π) : t, for t = atan(y /
// x). That gives -π for y = 0, as in the first bin of a spectrum, and NaN at the origin.
#include <algorithm>
#include <array>
#include <numbers>

#include "graphs/passes/inlining.h"
#include "graphs/passes/matching.h"
#include "graphs/passes/passes.h"
#include "ops/primitives/view/layout.h"

namespace reprise {
namespace {

class Matcher {
 public:
  explicit Matcher(Builder& b) : b_(b) {}

  std::optional<Expr> match(const Expr& root) const {
    if (const std::optional<Expr> slope = match_left_half(root)) {  // all there is for a literal x
      if ((*slope)[1].as_literal().value_or(0) < 0) return call(Fn::kAtan2, slope->arguments());
    }
    const std::optional<Expr> slope = match_left_half(step(root[1]));
    if (!slope || !is_same_slope(slope, slope_of(root[2]))) return std::nullopt;
    const Expr test = step(root[0]);
    if (test.fn() != Fn::kLess || !is_same(test[0], (*slope)[1]) || test[1].as_literal() != 0)
      return std::nullopt;
    return call(Fn::kAtan2, slope->arguments());
  }

 private:
  /// The operator that makes `x`, behind broadcasts and the casts that converters to 16 bits add.
  Expr step(const Expr& x) const {
    if (is_float_cast(x)) return step(x[0]);
    const std::optional<Expr> formula =
        x.fn() == Fn::kInput ? formula_behind(b_, x.value()) : std::nullopt;
    if (!formula) return x;
    return is_float_cast(*formula) ? step(*formula) : *formula;
  }

  /// `x` before any maps that only cast between floats.
  Expr uncast(const Expr& x) const {
    const Op* source = x.fn() == Fn::kInput ? behind_views(x.value())->op : nullptr;
    if (source == nullptr || source->as<Map>() == nullptr) return x;
    const Expr own = expr_of(*source);
    if (!is_float_cast(own) || own[0].fn() != Fn::kInput) return x;
    const std::optional<Expr> viewed = formula_behind(b_, x.value());
    return viewed && is_float_cast(*viewed) ? uncast((*viewed)[0]) : x;
  }

  /// Whether two operands read the same elements, through whatever views.
  bool is_same(const Expr& first, const Expr& second) const {
    const Expr a = uncast(first);
    const Expr b = uncast(second);
    if (a.fn() != Fn::kInput || b.fn() != Fn::kInput) return same_tree(a, b);
    if (a.value() == b.value()) return true;
    const Layout one = trace(a.value());
    const Layout other = trace(b.value());
    const auto is_same_axis = [](const Layout::Axis& x, const Layout::Axis& y) {
      return std::ranges::equal(x, y, [](const Layout::Run& p, const Layout::Run& q) {
        return p.size == q.size && p.stride == q.stride;
      });
    };
    return one.base == other.base && one.offset == other.offset &&
           std::ranges::equal(one.axes, other.axes, is_same_axis);
  }

  /// y / x, if `angle` is its arc tangent.
  std::optional<Expr> slope_of(const Expr& angle) const {
    const Expr atan = step(angle);
    if (atan.fn() != Fn::kAtan) return std::nullopt;
    const Expr slope = step(atan[0]);
    return slope.fn() == Fn::kDiv ? std::optional(slope) : std::nullopt;
  }

  bool is_same_slope(const std::optional<Expr>& a, const std::optional<Expr>& b) const {
    return a && b && is_same((*a)[0], (*b)[0]) && is_same((*a)[1], (*b)[1]);
  }

  /// The constant may have been through a narrower float than its own.
  static bool is_pi(const Expr& x) {
    constexpr std::array kFloats{DType::kFloat16, DType::kFloat32, DType::kFloat64};
    return std::ranges::any_of(
        kFloats, [&](DType dtype) { return x.as_literal() == rounded(std::numbers::pi, dtype); });
  }

  /// y / x, if `sum` is t + π or t - π, as `fn` says.
  std::optional<Expr> match_half_turn(const Expr& sum, Fn fn) const {
    const auto match = [&](const Expr& t, const Expr& pi) {
      return is_pi(pi) ? slope_of(t) : std::nullopt;
    };
    if (fn == Fn::kAdd) return either_order(sum, fn, match);
    return sum.fn() == fn ? match(sum[0], sum[1]) : std::nullopt;
  }

  /// y / x, if `choice` is y > 0 ? t + π : t - π, or what is left of that for a literal y.
  std::optional<Expr> match_left_half(const Expr& choice) const {
    if (choice.fn() != Fn::kSelect) {
      const bool is_upper = choice.fn() == Fn::kAdd;
      const std::optional<Expr> slope = match_half_turn(choice, is_upper ? Fn::kAdd : Fn::kSub);
      const std::optional<double> y = slope ? (*slope)[0].as_literal() : std::nullopt;
      return y && (*y > 0) == is_upper ? slope : std::nullopt;
    }
    const std::optional<Expr> upper = match_half_turn(step(choice[1]), Fn::kAdd);
    const std::optional<Expr> lower = match_half_turn(step(choice[2]), Fn::kSub);
    if (!is_same_slope(upper, lower)) return std::nullopt;
    const Expr test = step(choice[0]);
    const bool tests_y =
        test.fn() == Fn::kLess && test[0].as_literal() == 0 && is_same(test[1], (*upper)[0]);
    return tests_y ? upper : std::nullopt;
  }

  Builder& b_;
};

}  // namespace

void recognise_atan2(Rewriter& r, const Op& op) {
  const auto* map = op.as<Map>();
  if (map == nullptr || !map->formula.contains(Fn::kSelect)) return;
  const Expr root = expr_of(op);
  if (root.fn() != Fn::kSelect || !is_float(root.dtype())) return;
  if (const std::optional<Expr> angle = Matcher(r).match(root))
    r.replace(op, r.map(map->shape, cast(*angle, root.dtype())));
}

}  // namespace reprise
