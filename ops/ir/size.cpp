#include "ops/ir/size.h"

#include <algorithm>

#include "runtime/support/error.h"

namespace reprise {
namespace {

int64_t checked_add(int64_t a, int64_t b) {
  int64_t sum = 0;
  require(!__builtin_add_overflow(a, b, &sum), Status::kBadRequest, "the size {} + {} overflows", a,
          b);
  return sum;
}

int64_t checked_mul(int64_t a, int64_t b) {
  int64_t result = 0;
  require(!__builtin_mul_overflow(a, b, &result), Status::kBadRequest, "the size {} * {} overflows",
          a, b);
  return result;
}

int64_t floored(int64_t a, int64_t b) {
  require(b != 0, Status::kBadRequest, "the size {} is divided by zero", a);
  if (b == -1) return checked_mul(a, -1);
  return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}

}  // namespace

/// A symbol, or a quotient that does not divide out. Its name is its identity.
struct Size::Atom {
  std::string name;
  int64_t hint;
  int symbol = -1;
  Size dividend, divisor;

  bool operator==(const Atom& other) const { return name == other.name; }
  bool operator<(const Atom& other) const { return name < other.name; }
};

struct Size::Term {
  int64_t coefficient;
  std::vector<Atom> atoms;  // sorted

  bool operator==(const Term&) const = default;
  /// Highest degree first, as long division needs.
  bool operator<(const Term& other) const {
    if (atoms.size() != other.atoms.size()) return atoms.size() > other.atoms.size();
    return std::lexicographical_compare(atoms.begin(), atoms.end(), other.atoms.begin(),
                                        other.atoms.end());
  }
};

Size Size::symbol(int index, int64_t hint) {
  return from_terms({{1, {{text("s{}", index), hint, index}}}}, hint);
}

Size Size::from_terms(std::vector<Term> terms, int64_t hint) {
  constexpr size_t kMostTerms = 256;
  std::sort(terms.begin(), terms.end());
  std::vector<Term> merged;
  for (Term& term : terms) {
    if (!merged.empty() && merged.back().atoms == term.atoms) {
      merged.back().coefficient = checked_add(merged.back().coefficient, term.coefficient);
    } else {
      merged.push_back(std::move(term));
    }
  }
  std::erase_if(merged, [](const Term& term) { return term.coefficient == 0; });
  Size size(hint);
  if (merged.empty() || merged[0].atoms.empty()) return size;
  require(merged.size() <= kMostTerms && merged[0].atoms.size() <= kMostTerms, Status::kUnsupported,
          "a size has more than {} terms or factors", kMostTerms);
  size.terms_ = std::make_shared<const std::vector<Term>>(std::move(merged));
  return size;
}

std::vector<Size::Term> Size::terms() const {
  return terms_ ? *terms_ : std::vector<Term>{{hint_, {}}};
}

std::optional<int> Size::as_symbol() const {
  if (!terms_ || terms_->size() != 1) return std::nullopt;
  const Term& term = terms_->front();
  if (term.coefficient != 1 || term.atoms.size() != 1 || term.atoms[0].symbol < 0)
    return std::nullopt;
  return term.atoms[0].symbol;
}

bool Size::is_multiple_of(int64_t factor) const {
  if (!terms_) return hint_ % factor == 0;
  return std::ranges::all_of(*terms_,
                             [&](const Term& term) { return term.coefficient % factor == 0; });
}

int64_t Size::evaluate(Symbols symbols) const {
  if (!terms_) return hint_;
  int64_t sum = 0;
  for (const Term& term : *terms_) {
    int64_t value = term.coefficient;
    for (const Atom& atom : term.atoms) {
      value = checked_mul(value, atom.symbol >= 0 ? symbols[atom.symbol]
                                                  : floored(atom.dividend.evaluate(symbols),
                                                            atom.divisor.evaluate(symbols)));
    }
    sum = checked_add(sum, value);
  }
  return sum;
}

Size Size::substitute(const std::function<Size(int, int64_t)>& replacement) const {
  if (!terms_) return *this;
  Size sum;
  for (const Term& term : *terms_) {
    Size value = term.coefficient;
    for (const Atom& atom : term.atoms) {
      value *= atom.symbol >= 0 ? replacement(atom.symbol, atom.hint)
                                : floor_div(atom.dividend.substitute(replacement),
                                            atom.divisor.substitute(replacement));
    }
    sum += value;
  }
  return sum;
}

Size operator+(const Size& a, const Size& b) {
  const int64_t hint = checked_add(a.hint_, b.hint_);
  if (!a.terms_ && !b.terms_) return hint;
  if (a == 0 || b == 0) return a == 0 ? b : a;
  std::vector<Size::Term> terms = a.terms();
  std::ranges::move(b.terms(), std::back_inserter(terms));
  return Size::from_terms(std::move(terms), hint);
}

Size operator*(const Size& a, const Size& b) {
  const int64_t hint = checked_mul(a.hint_, b.hint_);
  if (!a.terms_ && !b.terms_) return hint;
  if (a == 1 || b == 1) return a == 1 ? b : a;
  std::vector<Size::Term> terms;
  for (const Size::Term& x : a.terms()) {
    for (const Size::Term& y : b.terms()) {
      Size::Term& term =
          terms.emplace_back(Size::Term{checked_mul(x.coefficient, y.coefficient), {}});
      std::merge(x.atoms.begin(), x.atoms.end(), y.atoms.begin(), y.atoms.end(),
                 std::back_inserter(term.atoms));
    }
  }
  return Size::from_terms(std::move(terms), hint);
}

bool operator==(const Size& a, const Size& b) {
  return a.hint_ == b.hint_ &&
         (a.terms_ == b.terms_ || (a.terms_ && b.terms_ && *a.terms_ == *b.terms_));
}

std::optional<Size> exact_div(const Size& a, const Size& b) {
  if (b.hint_ == 0 || floored(a.hint_, b.hint_) * b.hint_ != a.hint_) return std::nullopt;
  if (!a.terms_ && !b.terms_) return a.hint_ / b.hint_;
  if (a == b) return 1;
  const Size::Term lead = b.terms().front();
  Size quotient;
  for (Size rest = a; rest != 0;) {
    const Size::Term top = rest.terms().front();
    Size::Term step{floored(top.coefficient, lead.coefficient), {}};
    std::set_difference(top.atoms.begin(), top.atoms.end(), lead.atoms.begin(), lead.atoms.end(),
                        std::back_inserter(step.atoms));
    if (step.coefficient * lead.coefficient != top.coefficient ||
        step.atoms.size() + lead.atoms.size() != top.atoms.size()) {
      return std::nullopt;
    }
    int64_t hint = step.coefficient;
    for (const Size::Atom& atom : step.atoms) hint = checked_mul(hint, atom.hint);
    const Size part = Size::from_terms({step}, hint);
    quotient += part;
    rest = rest - part * b;
  }
  return quotient;
}

Size floor_div(const Size& a, const Size& b) {
  constexpr size_t kLongestName = 4096;
  const int64_t hint = floored(a.hint_, b.hint_);
  if (!a.terms_ && !b.terms_) return hint;
  if (const auto exact = exact_div(a, b)) return *exact;
  if (b.is_constant() && b.hint_ > 0) {
    // Whole multiples move out of the quotient, so that equal sizes get one spelling.
    const Size::Term last = a.terms_->back();
    const int64_t offset = last.atoms.empty() ? last.coefficient : 0;
    const int64_t whole = floored(offset, b.hint_);
    if (const auto exact = exact_div(a - offset, b)) return *exact + whole;
    if (whole != 0) return floor_div(a - b * whole, b) + whole;
    // So does a quotient of a quotient, as a chain of strided windows makes, by becoming one.
    const Size::Term& lead = a.terms_->front();
    const Size::Atom& inner = lead.atoms[0];
    const auto is_small = [](const Size& n) {
      return n.is_constant() && n.hint_ > 0 && n.hint_ < 1 << 20;
    };
    if (a.terms_->size() == (offset == 0 ? 1 : 2) && lead.coefficient == 1 &&
        lead.atoms.size() == 1 && inner.symbol < 0 && is_small(inner.divisor) && is_small(b))
      return floor_div(inner.dividend + inner.divisor * offset, inner.divisor * b);
  }
  const std::string name = text("floor(({})/({}))", a, b);
  require(name.size() <= kLongestName, Status::kUnsupported,
          "a size has too many nested divisions");
  return Size::from_terms({{1, {{name, hint, -1, a, b}}}}, hint);
}

std::string to_string(const Size& size) {
  if (!size.terms_) return std::to_string(size.hint_);
  std::vector<std::string> terms;
  for (const Size::Term& term : *size.terms_) {
    std::vector<std::string> factors;
    if (term.coefficient != 1 || term.atoms.empty())
      factors.push_back(std::to_string(term.coefficient));
    for (const Size::Atom& atom : term.atoms) factors.push_back(atom.name);
    terms.push_back(join(factors, "*"));
  }
  return join(terms, "+");
}

bool mentions(const Size& size, int symbol) {
  bool found = false;
  size.substitute([&](int index, int64_t hint) {
    found |= index == symbol;
    return hint;
  });
  return found;
}

Size product(std::span<const Size> sizes) {
  Size result = 1;
  for (const Size& size : sizes) result *= size;
  return result;
}

bool is_static(std::span<const Size> sizes) {
  return std::ranges::all_of(sizes, &Size::is_constant);
}

Shape to_shape(const Dims& dims) { return {dims.begin(), dims.end()}; }

Dims hints(std::span<const Size> sizes) {
  Dims dims(sizes.size());
  std::ranges::transform(sizes, dims.begin(), &Size::hint);
  return dims;
}

Dims evaluate(std::span<const Size> sizes, Symbols symbols) {
  Dims dims(sizes.size());
  std::ranges::transform(sizes, dims.begin(),
                         [&](const Size& size) { return size.evaluate(symbols); });
  return dims;
}

}  // namespace reprise
