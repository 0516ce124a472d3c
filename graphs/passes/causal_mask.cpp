// Exporters spell a causal mask in many ways. Rather than match each, this decides every comparison
// of positions in the bias, once for the keys that a query may see and once for the others, and
// looks at what is left.
#include <algorithm>
#include <set>

#include "graphs/passes/cached_attention.h"
#include "graphs/passes/inlining.h"
#include "graphs/passes/passes.h"

namespace reprise {
namespace {

// Files hide a key with -∞ or the lowest float, whose weights are both exactly 0.
constexpr double kHides = -65504;

/// query × the query's position + key × the key's position + rest.
struct Linear {
  int64_t query = 0, key = 0;
  Size rest;

  Linear plus(const Linear& other, int64_t factor) const {
    return {query + factor * other.query, key + factor * other.key, rest + other.rest * factor};
  }
  bool operator==(const Linear&) const = default;
};

std::optional<Linear> as_linear(const Expr& x, int depth = 0) {
  constexpr int kDeepest = 8;
  if (depth > kDeepest || x.dtype() != DType::kInt64) return std::nullopt;
  const int64_t number = x.token().integer;
  switch (x.fn()) {
    case Fn::kLiteral:
      return number == static_cast<int32_t>(number) ? std::optional(Linear{0, 0, number})
                                                    : std::nullopt;
    case Fn::kSize: return Linear{0, 0, x.token().size};
    case Fn::kIndex:
      return number < 2 ? std::nullopt : std::optional(Linear{3 - number, number - 2});
    case Fn::kAdd:
    case Fn::kSub: {
      const std::optional<Linear> a = as_linear(x[0], depth + 1);
      const std::optional<Linear> b = a ? as_linear(x[1], depth + 1) : std::nullopt;
      return a && b ? std::optional(a->plus(*b, x.fn() == Fn::kAdd ? 1 : -1)) : std::nullopt;
    }
    default: return std::nullopt;
  }
}

/// A comparison of positions, as what is not negative where it holds, and where it fails.
std::optional<std::array<Linear, 2>> as_comparison(const Expr& x) {
  if (x.fn() != Fn::kLess && x.fn() != Fn::kLessEqual) return std::nullopt;
  const std::optional<Linear> left = as_linear(x[0]);
  const std::optional<Linear> right = as_linear(x[1]);
  if (!left || !right) return std::nullopt;
  const Linear holds = right->plus(*left, -1).plus({0, 0, x.fn() == Fn::kLess ? 1 : 0}, -1);
  return std::array{holds, Linear{0, 0, -1}.plus(holds, -1)};
}

/// The value of the bias, if it has one once `decide` has answered the comparisons that it can.
template <class Decide>
std::optional<double> value_if(const Expr& bias, const Decide& decide) {
  const auto decided = [&](const Expr& x) {
    const auto sides = as_comparison(x);
    const std::optional<bool> answer = sides ? decide((*sides)[0], (*sides)[1]) : std::nullopt;
    return answer ? literal(*answer ? 1 : 0, DType::kBool) : x;
  };
  return transform(bias, decided).as_literal();
}

class MaskReader {
 public:
  MaskReader(Builder& b, const Shape& shape) : b_(b), queries_(shape[2]), keys_(shape[3]) {}

  /// The value of the bias for every visible key, or for every hidden one, if they all share one.
  std::optional<double> value(const Expr& bias, bool visible) const {
    return value_if(bias, [&](const Linear& holds, const Linear& fails) {
      return decide(holds, fails, visible);
    });
  }

  /// The least age at which all keys are hidden, or 0. A query's own key has the age 0.
  int64_t window(const Expr& bias) const {
    constexpr double kShows = -1000;
    if (value_at_ages(bias, 0, 0).value_or(kHides) < kShows) return 0;
    std::set<int64_t> ages;
    for (const Expr& node : nodes_of(bias)) {
      for (const Linear& side : as_comparison(node).value_or(std::array<Linear, 2>{})) {
        if (const auto age = least_age(side); age > 0) ages.insert(*age);
      }
    }
    const auto found = std::ranges::find_if(ages, [&](int64_t age) {
      return age <= INT32_MAX && value_at_ages(bias, age, INT64_MAX).value_or(0) <= kHides;
    });
    return found != ages.end() ? *found : 0;
  }

 private:
  /// If `x` is a key's age less a number: that number.
  std::optional<int64_t> least_age(const Linear& x) const {
    const Size least = keys_ - queries_ - x.rest;
    const bool is_age = x.key == -1 && (x.query == 1 || queries_ == 1) && least.is_constant();
    return is_age ? std::optional(least.hint()) : std::nullopt;
  }

  std::optional<double> value_at_ages(const Expr& bias, int64_t youngest, int64_t oldest) const {
    return value_if(bias, [&](const Linear& holds, const Linear& fails) -> std::optional<bool> {
      for (const bool answer : {true, false}) {
        const Linear& side = answer ? holds : fails;
        const std::optional<int64_t> least = least_age(side);
        if (least && (youngest >= *least || oldest < *least)) return (youngest >= *least) == answer;
        if (const Size x = least_of(side); x.is_constant() && x.hint() >= 0) return answer;
      }
      return std::nullopt;
    });
  }

  std::optional<bool> decide(const Linear& holds, const Linear& fails, bool visible) const {
    const Linear sees{1, -1, keys_ - queries_};
    if (holds == sees || fails == sees) return (holds == sees) == visible;
    if (is_never_negative(holds)) return true;
    return is_never_negative(fails) ? std::optional(false) : std::nullopt;
  }

  Size least_of(const Linear& x) const {
    return x.rest + (queries_ - 1) * std::min<int64_t>(x.query, 0) +
           (keys_ - 1) * std::min<int64_t>(x.key, 0);
  }

  bool is_never_negative(const Linear& x) const {
    const Size least = least_of(x);
    // One graph is to serve every single step, so those get no guard on the length.
    return least.hint() >= 0 &&
           (least.is_constant() || (queries_ != 1 && !b_.guards.less(least, 0)));
  }

  Builder& b_;
  Size queries_, keys_;
};

/// The element with the maps that it reads written out.
Expr written_out(Builder& b, const Expr& element, int depth = 0) {
  constexpr int kDeepest = 12;
  if (depth > kDeepest || !is_modest(element)) return element;
  return transform(element, [&](const Expr& node) {
    const std::optional<Expr> inner =
        node.value() != nullptr ? formula_behind(b, node.value()) : std::nullopt;
    if (!inner) return node;
    const Expr whole = written_out(b, *inner, depth + 1);
    return node.fn() == Fn::kLookup ? at_indices(whole, node.arguments()) : whole;
  });
}

}  // namespace

int64_t sliding_window(Builder& b, Value* bias) {
  return MaskReader(b, bias->shape).window(written_out(b, bias));
}

void recognise_causal_mask(Rewriter& r, const Op& op) {
  const auto* cached = op.as<CachedAttention>();
  if (cached == nullptr || !cached->has_bias) return;
  Value* bias = op.inputs[CachedAttention::kBias];
  const Expr element = written_out(r, bias);
  const MaskReader mask(r, bias->shape);
  if (mask.value(element, true) != 0) return;
  const std::optional<double> hidden = mask.value(element, false);
  const bool causal = hidden && *hidden <= kHides && cached->appended == cached->shape[2];
  if (hidden != 0 && !causal) return;
  CachedAttentionParts parts = CachedAttentionParts::of(op);
  parts.operands.pop_back();
  parts.attributes.causal |= causal;
  r.replace(op, parts.build(r));
}

}  // namespace reprise
