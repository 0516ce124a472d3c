#pragma once

#include "ops/ir/graph.h"

namespace reprise {

/// A formula as an immutable tree whose leaves name values. Importers write these, passes match and
/// rebuild them, and Builder::map turns one into an op. Building one checks dtypes and folds what
/// it can. The operands of an arithmetic function share one dtype.
class Expr {
 public:
  /// This element of `value`, broadcast as NumPy does.
  Expr(Value* value);  // NOLINT(google-explicit-constructor)
  /// As given: nothing is checked or folded.
  Expr(Token token, std::vector<Expr> arguments, Value* value = nullptr);

  const Token& token() const { return node_->token; }
  Fn fn() const { return token().fn; }
  DType dtype() const { return token().dtype; }
  const std::vector<Expr>& arguments() const { return node_->arguments; }
  const Expr& operator[](size_t index) const { return arguments().at(index); }
  /// What an input or lookup reads, else null.
  Value* value() const { return node_->value; }
  const void* identity() const { return node_.get(); }

  std::optional<double> as_literal() const;
  /// Whether it is the literal that `number` becomes in its dtype.
  bool is_literal(double number) const;

 private:
  struct Node {
    Token token;
    std::vector<Expr> arguments;
    Value* value;
  };
  std::shared_ptr<const Node> node_;
};

Expr literal(double number, DType dtype);
Expr integer_literal(int64_t number, DType dtype = DType::kInt64);
/// Element `index` of a tensor, as a literal.
Expr literal_from(const Tensor& tensor, int64_t index = 0);
/// These two are int64.
Expr size_expr(const Size& size);
Expr position(int axis);
Expr core(DType dtype);
Expr partner(DType dtype);

/// table[indices...], where the caller has made sure that a result out of range is not used.
Expr lookup(Value* table, std::vector<Expr> indices);
/// Counts a negative index from the end, and fails the request if it is out of range.
Expr checked_index(const Expr& index, const Size& size);
Expr cast(const Expr& x, DType dtype);
/// Between float32 and float16, a cast that fails the request with kOverflow rather than let a
/// number become infinite. Towards float32 that guards a GEMM's result, which a library may have
/// stored as float16 on the way. The check does not hinder fusion, so a false alarm is possible.
Expr checked_cast(const Expr& x, DType dtype);
/// The product of two float32 numbers as `dtype`, but not yet rounded to it, as a core is not.
Expr unrounded_product(const Expr& a, const Expr& b, DType dtype);
/// The same bits as another dtype of the same width.
Expr bit_cast(const Expr& x, DType dtype);
Expr select(const Expr& condition, const Expr& if_true, const Expr& if_false);
/// Integer division by zero fails the request.
Expr call(Fn fn, std::vector<Expr> arguments);

#define RP_BINARY(name, fn)                                                            \
  inline Expr name(const Expr& a, const Expr& b) { return call(Fn::fn, {a, b}); }      \
  inline Expr name(const Expr& a, double b) { return name(a, literal(b, a.dtype())); } \
  inline Expr name(double a, const Expr& b) { return name(literal(a, b.dtype()), b); }
RP_BINARY(operator+, kAdd)
RP_BINARY(operator-, kSub)
RP_BINARY(operator*, kMul)
RP_BINARY(operator/, kDiv)
RP_BINARY(operator%, kMod)
RP_BINARY(operator&, kAnd)
RP_BINARY(operator|, kOr)
RP_BINARY(operator<, kLess)
RP_BINARY(operator<=, kLessEqual)
RP_BINARY(equals, kEqual)
RP_BINARY(minimum, kMin)
RP_BINARY(maximum, kMax)
#undef RP_BINARY
inline Expr operator-(const Expr& x) { return call(Fn::kNeg, {x}); }
inline Expr operator!(const Expr& x) { return equals(x, 0.0); }

/// Rebuilds the tree from the leaves up. `rule` sees each node with its arguments already rebuilt,
/// and returns it or its replacement.
Expr transform(const Expr& root, const std::function<Expr(const Expr&)>& rule);
/// Each node once, arguments first.
std::vector<Expr> nodes_of(const Expr& root);
bool same_tree(const Expr& a, const Expr& b);

/// `inputs` are those of the formula's op.
Expr to_expr(const Formula& formula, std::span<Value* const> inputs);
/// Appends what the tree reads to `inputs`, leaving the entries that are there alone.
Formula to_formula(const Expr& root, std::vector<Value*>& inputs);

}  // namespace reprise
