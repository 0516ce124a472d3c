#pragma once

#include <vector>

#include "ops/ir/size.h"
#include "ops/primitives/map/device/functions.h"

namespace reprise {

enum class Fn {
  kInput,    // this element of the op's input number `integer`
  kLookup,   // the element of that input at the argument indices; unspecified, but safe, outside it
  kCore,     // in an epilogue: this element of the op's own result, not yet rounded, or with an
             // `integer` of 1, its partner
  kLiteral,  // `real` or `integer`, by dtype
  kSize,     // `size`
  kIndex,    // this element's position along the axis `integer`
  kCast,     // with an `integer` of 1, it reports a float16 overflow: see checked_cast
  kBitCast,
  kSelect,
  kCheckedIndex,
  kCheckedDivisor,
#define RP_ENUMERATOR(enumerator, ...) enumerator,
  RP_FUNCTIONS(RP_ENUMERATOR)
#undef RP_ENUMERATOR
};

enum class Domain { kAny, kNumber, kFloat, kInteger, kBits };

struct FnInfo {
  const char* name;
  int arity;  // -1 where it varies
  Domain domain = Domain::kAny;
  bool yields_bool = false;
};
const FnInfo& info(Fn fn);

/// One step of a formula, without its arguments.
struct Token {
  Fn fn;
  DType dtype;
  int64_t integer = 0;
  double real = 0;
  Size size;
};
std::string to_string(const Token& token);

/// How a term changes along an axis: not at all, by one at each step, or in some other way.
enum class Motion { kUniform, kRamp, kFree };

/// How one element is computed. Arguments are earlier terms, and the last term is the result.
/// Formulas are written and matched as trees: see Expr.
struct Formula {
  struct Term : Token {
    std::vector<int> arguments;
  };
  std::vector<Term> terms;

  /// The formula that only passes on input `slot`, or the op's own result.
  static Formula of_input(DType dtype, int slot = 0) {
    return {{{Token{Fn::kInput, dtype, slot}, {}}}};
  }
  static Formula of_core(DType dtype) { return {{{Token{Fn::kCore, dtype}, {}}}}; }

  DType dtype() const { return terms.back().dtype; }
  bool is_identity() const;
  bool is_gated() const;
  bool contains(Fn fn) const;
  bool can_fault() const { return contains(Fn::kCheckedIndex) || contains(Fn::kCheckedDivisor); }
  /// Whether the term, or any term, looks for a float16 overflow.
  bool checks_range(const Term& term) const;
  bool checks_range() const;
  /// Whether it reads the position along `axis`.
  bool uses_axis(int64_t axis) const;
  /// For each term. `is_uniform` answers for elementwise inputs and the core.
  std::vector<Motion> motions(int64_t axis,
                              const std::function<bool(const Token&)>& is_uniform) const;
};
std::string to_string(const Formula& formula);

}  // namespace reprise
