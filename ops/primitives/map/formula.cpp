#include "ops/primitives/map/formula.h"

#include <algorithm>
#include <array>

#include "runtime/support/text.h"

namespace reprise {

const FnInfo& info(Fn fn) {
#define RP_INFO(enumerator, name, arity, domain, yields_bool) \
  FnInfo{#name, arity, Domain::domain, yields_bool},
  static constexpr std::array kInfo = {FnInfo{"input", 0},
                                       FnInfo{"lookup", -1},
                                       FnInfo{"core", 0},
                                       FnInfo{"literal", 0},
                                       FnInfo{"size", 0},
                                       FnInfo{"index", 0},
                                       FnInfo{"cast", 1},
                                       FnInfo{"bit_cast", 1},
                                       FnInfo{"select", 3},
                                       FnInfo{"checked_index", 2, Domain::kInteger},
                                       FnInfo{"checked_divisor", 1, Domain::kInteger},
                                       RP_FUNCTIONS(RP_INFO)};
#undef RP_INFO
  return kInfo.at(static_cast<size_t>(fn));
}

std::string to_string(const Token& token) {
  switch (token.fn) {
    case Fn::kInput:
    case Fn::kLookup:
    case Fn::kIndex: return text("{}{}", info(token.fn).name, token.integer);
    case Fn::kLiteral:
      return is_float(token.dtype) ? text("{}:{}", token.real, token.dtype)
                                   : text("{}:{}", token.integer, token.dtype);
    case Fn::kCore: return token.integer == 0 ? "core" : "partner";
    case Fn::kSize: return to_string(token.size);
    case Fn::kCast: return text("{}{}", token.integer != 0 ? "checked_" : "", token.dtype);
    case Fn::kBitCast: return text("bits_as_{}", token.dtype);
    // A function with an `integer` of 1 is never fused into an FMA.
    default: return text("{}{}", token.integer != 0 ? "rounded_" : "", info(token.fn).name);
  }
}

bool Formula::is_identity() const {
  return terms.size() == 1 && (terms[0].fn == Fn::kInput || terms[0].fn == Fn::kCore);
}

bool Formula::is_gated() const {
  return std::ranges::any_of(
      terms, [](const Term& term) { return term.fn == Fn::kCore && term.integer != 0; });
}

bool Formula::contains(Fn fn) const {
  return std::ranges::any_of(terms, [&](const Term& term) { return term.fn == fn; });
}

// A core that is float16 has not been rounded to it.
bool Formula::checks_range(const Term& term) const {
  return term.fn == Fn::kCast && term.integer != 0 &&
         (term.dtype == DType::kFloat16 || terms[term.arguments[0]].fn != Fn::kCore);
}

bool Formula::checks_range() const {
  return std::ranges::any_of(terms, [&](const Term& term) { return checks_range(term); });
}

bool Formula::uses_axis(int64_t axis) const {
  return std::ranges::any_of(
      terms, [&](const Term& term) { return term.fn == Fn::kIndex && term.integer == axis; });
}

std::vector<Motion> Formula::motions(int64_t axis,
                                     const std::function<bool(const Token&)>& is_uniform) const {
  std::vector<Motion> result;
  const auto stays = [&](int argument) { return result[argument] == Motion::kUniform; };
  for (const Term& term : terms) {
    Motion motion = Motion::kFree;
    if (term.fn == Fn::kInput || term.fn == Fn::kCore) {
      if (is_uniform(term)) motion = Motion::kUniform;
    } else if (term.fn == Fn::kIndex) {
      motion = term.integer == axis ? Motion::kRamp : Motion::kUniform;
    } else if (std::ranges::all_of(term.arguments, stays)) {
      motion = Motion::kUniform;
    } else if ((term.fn == Fn::kAdd || term.fn == Fn::kSub) && stays(term.arguments[1])) {
      motion = result[term.arguments[0]];
    }
    result.push_back(motion);
  }
  return result;
}

std::string to_string(const Formula& formula) {
  std::vector<std::string> steps;
  for (const Formula::Term& term : formula.terms) {
    steps.push_back(to_string(term) +
                    (term.arguments.empty() ? "" : text("(#{})", join(term.arguments, " #"))));
  }
  return text("{{{}}}", join(steps, "; "));
}

}  // namespace reprise
