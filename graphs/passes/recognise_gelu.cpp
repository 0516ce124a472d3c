#include <array>
#include <numbers>

#include "graphs/passes/matching.h"
#include "graphs/passes/passes.h"

namespace reprise {
namespace {

/// x, if `sum` is 1 + erf(x / √2).
std::optional<Expr> match_twice_cdf(const Expr& sum) {
  return either_order(sum, Fn::kAdd, [](const Expr& one, const Expr& erf) -> std::optional<Expr> {
    if (one.as_literal() != 1 || erf.fn() != Fn::kErf) return std::nullopt;
    const Expr& scaled = erf[0];
    if (scaled.fn() == Fn::kDiv && scaled[1].is_literal(std::numbers::sqrt2)) return scaled[0];
    return either_order(scaled, Fn::kMul, [](const Expr& x, const Expr& factor) {
      return factor.is_literal(std::numbers::sqrt2 / 2) ? std::optional(x) : std::nullopt;
    });
  });
}

std::optional<Expr> match_gelu(const Expr& root) {
  return either_order(root, Fn::kMul,
                      [](const Expr& pair, const Expr& third) -> std::optional<Expr> {
                        if (pair.fn() != Fn::kMul) return std::nullopt;
                        const std::array factors{pair[0], pair[1], third};
                        for (size_t half = 0; half < 3; ++half) {
                          for (const size_t turn : {1, 2}) {
                            std::optional<Expr> x = match_twice_cdf(factors.at((half + turn) % 3));
                            if (x && factors.at(half).as_literal() == 0.5 &&
                                same_tree(*x, factors.at((half + 3 - turn) % 3)))
                              return x;
                          }
                        }
                        return std::nullopt;
                      });
}

}  // namespace

void recognise_gelu(Rewriter& r, const Op& op) {
  const auto* map = op.as<Map>();
  const Formula* formula = map != nullptr ? &map->formula : epilogue_of(op.attributes);
  if (formula == nullptr || !formula->contains(Fn::kErf)) return;
  bool found = false;
  const Expr element = transform(to_expr(*formula, op.inputs), [&](const Expr& node) {
    const std::optional<Expr> x = match_gelu(node);
    found |= x.has_value();
    return x ? call(Fn::kGelu, {*x}) : node;
  });
  if (found)
    r.replace(op, map != nullptr ? r.map(map->shape, element) : with_epilogue(r, op, element)[0]);
}

}  // namespace reprise
