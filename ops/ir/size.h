#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "runtime/tensors/tensor.h"

namespace reprise {

/// The dimensions of a request's inputs, in order. Symbol n of a Size stands for element n.
using Symbols = std::span<const int64_t>;

/// An integer that depends on the inputs' dynamic dimensions: a polynomial over symbols and floored
/// quotients. It also carries its `hint`, its value in the request that is being lowered.
///
/// == compares the expressions. To decide anything from the values, ask Guards.
class Size {
 public:
  Size(int64_t constant = 0) : hint_(constant) {}  // NOLINT(google-explicit-constructor)
  static Size symbol(int index, int64_t hint);

  int64_t hint() const { return hint_; }
  bool is_constant() const { return terms_ == nullptr; }
  std::optional<int> as_symbol() const;
  /// Whether this holds whatever the symbols are.
  bool is_multiple_of(int64_t factor) const;
  int64_t evaluate(Symbols symbols) const;
  Size substitute(const std::function<Size(int symbol, int64_t hint)>& replacement) const;

  Size& operator+=(const Size& other) { return *this = *this + other; }
  Size& operator*=(const Size& other) { return *this = *this * other; }
  friend Size operator+(const Size& a, const Size& b);
  friend Size operator*(const Size& a, const Size& b);
  friend Size operator-(const Size& a, const Size& b) { return a + b * -1; }
  friend bool operator==(const Size& a, const Size& b);
  /// The quotient, if `b` divides `a` as a polynomial.
  friend std::optional<Size> exact_div(const Size& a, const Size& b);
  friend Size floor_div(const Size& a, const Size& b);
  friend std::string to_string(const Size& size);

 private:
  struct Atom;
  struct Term;
  static Size from_terms(std::vector<Term> terms, int64_t hint);
  std::vector<Term> terms() const;

  int64_t hint_;
  std::shared_ptr<const std::vector<Term>> terms_;
};

using Shape = std::vector<Size>;

/// Whether the size is spelt with that symbol.
bool mentions(const Size& size, int symbol);
Size product(std::span<const Size> sizes);
bool is_static(std::span<const Size> sizes);
Shape to_shape(const Dims& dims);
Dims hints(std::span<const Size> sizes);
Dims evaluate(std::span<const Size> sizes, Symbols symbols);

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
inline Size ceil_div(const Size& a, const Size& b) { return floor_div(a + b - 1, b); }
constexpr int64_t round_up(int64_t a, int64_t multiple) { return ceil_div(a, multiple) * multiple; }

}  // namespace reprise
