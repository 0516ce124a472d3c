#include "graphs/passes/index_checks.h"

#include <algorithm>

#include "graphs/passes/inlining.h"

namespace reprise {
namespace {

/// Both ends are included.
struct Interval {
  Size low, high;
};

/// Interval arithmetic on int64 formulas. Its answers hold for every request that the guards admit.
class IndexProver {
 public:
  explicit IndexProver(Builder& b) : b_(b) {}

  bool always_passes(const Expr& check, const Shape& shape) {
    const std::optional<Interval> index = bounds(check[0], shape);
    const std::optional<Interval> size = bounds(check[1], shape);
    return index && size && is_natural(size->low + index->low) &&
           is_natural(size->low - index->high - 1);
  }

 private:
  // Products are dear, since they raise the degree of a size.
  static constexpr int kMostWork = 256, kWorkOfProduct = 48;
  static constexpr int64_t kLargest = int64_t{1} << 31;  // so that no product of two overflows
  static constexpr int64_t kMostElements = 1 << 20;

  /// Only a yes needs a guard.
  bool is_natural(const Size& size) { return size.hint() >= 0 && !b_.guards.less(size, 0); }

  std::optional<Interval> bounds(const Expr& x, const Shape& shape) {
    work_ += x.fn() == Fn::kMul ? kWorkOfProduct : 1;
    if (work_ > kMostWork || !is_integer(x.dtype())) return std::nullopt;
    std::optional<Interval> found = x.value() != nullptr ? of_elements(x.value()) : of(x, shape);
    const auto is_small = [](const Size& end) {
      return -kLargest < end.hint() && end.hint() < kLargest;
    };
    return found && is_small(found->low) && is_small(found->high) ? found : std::nullopt;
  }

  std::optional<Interval> of(const Expr& x, const Shape& shape) {
    if (x.dtype() != DType::kInt64) return std::nullopt;  // narrower ones wrap around
    const Token& token = x.token();
    switch (x.fn()) {
      case Fn::kLiteral: return Interval{token.integer, token.integer};
      case Fn::kSize: return Interval{token.size, token.size};
      case Fn::kIndex: return Interval{0, shape.at(token.integer) - 1};
      case Fn::kCast: return bounds(x[0], shape);
      case Fn::kAdd:
      case Fn::kSub:
      case Fn::kMul: return of_arithmetic(x, shape);
      default: return std::nullopt;
    }
  }

  std::optional<Interval> of_arithmetic(const Expr& x, const Shape& shape) {
    const std::optional<Interval> a = bounds(x[0], shape);
    const std::optional<Interval> b = bounds(x[1], shape);
    if (!a || !b) return std::nullopt;
    if (x.fn() == Fn::kAdd) return Interval{a->low + b->low, a->high + b->high};
    if (x.fn() == Fn::kSub) return Interval{a->low - b->high, a->high - b->low};
    if (!is_natural(a->low) || !is_natural(b->low)) return std::nullopt;
    return Interval{a->low * b->low, a->high * b->high};
  }

  std::optional<Interval> of_elements(Value* value) {
    if (const std::optional<Expr> element = formula_behind(b_, value))
      return bounds(*element, value->shape);
    const Value* base = behind_views(value);
    if (base->from<Map>() != nullptr) return bounds(expr_of(*base->op), base->shape);
    const auto* weight = base->from<Weight>();
    const int64_t count = product(base->shape).hint();
    if (weight == nullptr || count == 0 || count > kMostElements) return std::nullopt;
    const Tensor tensor = weight->constant->make();
    Dims elements(count);
    for (int64_t index = 0; index < count; ++index) elements[index] = tensor.integer_at(index);
    const auto [least, most] = std::ranges::minmax(elements);
    return Interval{least, most};
  }

  Builder& b_;
  int work_ = 0;
};

}  // namespace

bool drops_check(Builder& b, const Shape& shape, const Expr& read, const Expr& replacement) {
  const std::vector<Expr> kept = nodes_of(replacement);
  return std::ranges::any_of(nodes_of(read), [&](const Expr& node) {
    const bool is_index = node.fn() == Fn::kCheckedIndex;
    return (is_index || node.fn() == Fn::kCheckedDivisor) &&
           std::ranges::count(kept, node.identity(), &Expr::identity) == 0 &&
           !(is_index && IndexProver(b).always_passes(node, shape));
  });
}

}  // namespace reprise
