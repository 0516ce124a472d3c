#include "ops/primitives/map/quantisers.h"

#include "ops/primitives/vectorised.h"

namespace reprise {
namespace {

using Terms = std::vector<Formula::Term>;

/// select(least <= code, min(code, most), least), for code = round(x) + zero.
std::optional<Formula::Term> match_quantiser(const Terms& terms, const Formula::Term& term) {
  if (term.fn != Fn::kSelect || term.dtype != DType::kFloat32) return std::nullopt;
  const Formula::Term& test = terms[term.arguments[0]];
  const Formula::Term& capped = terms[term.arguments[1]];
  const int least = term.arguments[2];
  if (test.fn != Fn::kLessEqual || capped.fn != Fn::kMin || test.arguments[0] != least ||
      test.arguments[1] != capped.arguments[0])
    return std::nullopt;
  const Formula::Term& code = terms[test.arguments[1]];
  if (code.fn != Fn::kAdd) return std::nullopt;
  const Formula::Term& steps = terms[code.arguments[0]];
  if (steps.fn != Fn::kRound || is_quantiser(steps)) return std::nullopt;
  return Formula::Term{Token{Fn::kRound, term.dtype},
                       {steps.arguments[0], code.arguments[1], least, capped.arguments[1]}};
}

bool is_whole(const Terms& terms, const Formula::Term& quantiser, DType dtype) {
  const auto fits = [&](int argument) {
    const Formula::Term& x = terms[quantiser.arguments[argument]];
    const auto [least, most] = finite_range(dtype);
    return x.fn == Fn::kLiteral && x.real == std::trunc(x.real) && x.real >= least &&
           x.real <= most && !(x.real == 0 && std::signbit(x.real));
  };
  const Formula::Term& zero = terms[quantiser.arguments[1]];
  const bool is_from_integer = zero.fn == Fn::kCast && is_integer(terms[zero.arguments[0]].dtype);
  return (is_from_integer || fits(1)) && fits(2) && fits(3);
}

/// Whether the term casts a quantiser's result to an integer type that holds it exactly.
bool is_exact_cast(const Terms& terms, const Formula::Term& term) {
  if (term.fn != Fn::kCast || !is_integer(term.dtype) || size_of(term.dtype) > 2) return false;
  const Formula::Term& quantiser = terms[term.arguments[0]];
  return is_quantiser(quantiser) && is_whole(terms, quantiser, term.dtype);
}

Formula without_unread_terms(Terms terms) {
  std::vector<bool> is_read(terms.size());
  is_read.back() = true;
  for (size_t index = terms.size(); index-- > 0;) {
    if (!is_read[index]) continue;
    for (const int argument : terms[index].arguments) is_read[argument] = true;
  }
  Formula formula;
  std::vector<int> places;
  for (size_t index = 0; index < terms.size(); ++index) {
    places.push_back(static_cast<int>(formula.terms.size()));
    for (int& argument : terms[index].arguments) argument = places[argument];
    if (is_read[index]) formula.terms.push_back(std::move(terms[index]));
  }
  return formula;
}

RP_VECTORISED()
void quantise(const float* x, const float* zero, const float* least, const float* most,
              float* __restrict out, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    const float code = fn::rint(x[i]) + zero[i];
    const float capped = fn::min(code, most[i]);
    out[i] = least[i] <= code ? capped : least[i];
  }
}

}  // namespace

std::optional<Formula> with_quantisers(const Formula& formula) {
  if (!formula.contains(Fn::kRound)) return std::nullopt;
  Terms terms = formula.terms;
  for (Formula::Term& term : terms) {
    if (const auto quantiser = match_quantiser(terms, term)) term = *quantiser;
    const bool widens = term.dtype == DType::kFloat32 || term.dtype == DType::kFloat64;
    if (term.fn != Fn::kCast || !widens || !is_exact_cast(terms, terms[term.arguments[0]]))
      continue;
    // The codes are floats already, and need no trip through the integer type.
    term.arguments = terms[term.arguments[0]].arguments;
    if (term.dtype == DType::kFloat32) term = Formula::Term(terms[term.arguments[0]]);
  }
  return without_unread_terms(std::move(terms));
}

bool stays_within(const Formula& formula, const Formula::Term& quantiser, DType dtype) {
  const Formula::Term& zero = formula.terms[quantiser.arguments[1]];
  return is_whole(formula.terms, quantiser, dtype) &&
         (zero.fn == Fn::kLiteral || size_of(formula.terms[zero.arguments[0]].dtype) <= 2);
}

void quantise_lanes(std::span<const void* const> arguments, void* out, int64_t count) {
  const auto in = [&](int index) { return static_cast<const float*>(arguments[index]); };
  quantise(in(0), in(1), in(2), in(3), static_cast<float*>(out), count);
}

}  // namespace reprise
