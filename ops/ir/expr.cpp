#include "ops/ir/expr.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "ops/primitives/map/cpu.h"
#include "runtime/support/error.h"

namespace reprise {
namespace {

constexpr Status kInvalid = Status::kInvalidModel;

bool in_domain(DType dtype, Domain domain) {
  if (is_storage_only(dtype)) return false;
  switch (domain) {
    case Domain::kNumber: return dtype != DType::kBool;
    case Domain::kFloat: return is_float(dtype);
    case Domain::kInteger: return is_integer(dtype);
    case Domain::kBits: return !is_float(dtype);
    case Domain::kAny: break;
  }
  return true;
}

bool is_exactly(const Expr& x, double number) { return x.as_literal() == number; }

std::optional<Expr> folded_literals(const Token& token, const std::vector<Expr>& arguments) {
  Formula formula;
  std::vector<int> terms;
  for (const Expr& argument : arguments) {
    if (argument.fn() != Fn::kLiteral) return std::nullopt;
    terms.push_back(static_cast<int>(terms.size()));
    formula.terms.push_back({argument.token(), {}});
  }
  formula.terms.push_back({token, terms});
  const std::optional<Token> result = evaluate_literals(formula);
  return result ? std::optional(Expr(*result, {})) : std::nullopt;
}

// Only identities that hold for every bit pattern, NaN and -0 included.
std::optional<Expr> folded_identity(const Token& token, const std::vector<Expr>& x) {
  const bool integer = is_integer(token.dtype);
  switch (token.fn) {
    case Fn::kCast:
    case Fn::kBitCast:
      if (x[0].dtype() == token.dtype) return x[0];
      break;
    case Fn::kSelect:
      if (const auto condition = x[0].as_literal()) return *condition != 0 ? x[1] : x[2];
      break;
    case Fn::kAdd:
      if (integer && is_exactly(x[0], 0)) return x[1];
      [[fallthrough]];
    case Fn::kSub:
      if (integer && is_exactly(x[1], 0)) return x[0];
      break;
    case Fn::kMul:
      if (x[0].dtype() != token.dtype) break;  // see unrounded_product
      if (is_exactly(x[0], 1)) return x[1];
      [[fallthrough]];
    case Fn::kDiv:
      if (is_exactly(x[1], 1)) return x[0];
      break;
    case Fn::kPow:
      if (is_exactly(x[1], 2)) return x[0] * x[0];
      break;
    case Fn::kAnd:
      if (token.dtype == DType::kBool && is_exactly(x[0], 1)) return x[1];
      if (token.dtype == DType::kBool && is_exactly(x[1], 1)) return x[0];
      break;
    case Fn::kLessEqual:
      if (is_exactly(x[0], 0) && x[1].fn() == Fn::kIndex) return literal(1, DType::kBool);
      break;
    default: break;
  }
  return std::nullopt;
}

Expr folded(const Token& token, std::vector<Expr> arguments, Value* value = nullptr) {
  if (token.fn == Fn::kSize) return size_expr(token.size);
  if (token.fn != Fn::kLookup && !arguments.empty()) {
    if (auto simpler = folded_identity(token, arguments)) return *simpler;
    if (auto simpler = folded_literals(token, arguments)) return *simpler;
  }
  return {token, std::move(arguments), value};
}

void collect(const Expr& x, std::unordered_set<const void*>& seen, std::vector<Expr>& nodes) {
  if (!seen.insert(x.identity()).second) return;
  for (const Expr& argument : x.arguments()) collect(argument, seen, nodes);
  nodes.push_back(x);
}

}  // namespace

Expr::Expr(Value* value) : Expr({Fn::kInput, value->dtype}, {}, value) {}

Expr::Expr(Token token, std::vector<Expr> arguments, Value* value)
    : node_(std::make_shared<const Node>(Node{std::move(token), std::move(arguments), value})) {}

std::optional<double> Expr::as_literal() const {
  if (fn() != Fn::kLiteral) return std::nullopt;
  if (dtype() == DType::kUInt64) return static_cast<double>(static_cast<uint64_t>(token().integer));
  return is_float(dtype()) ? token().real : static_cast<double>(token().integer);
}

bool Expr::is_literal(double number) const {
  const std::optional<double> own = as_literal();
  return own && is_float(dtype()) ? rounded(*own, dtype()) == rounded(number, dtype())
                                  : own == number;
}

Expr literal(double number, DType dtype) {
  if (is_float(dtype)) {
    return {
        {Fn::kLiteral, dtype, 0, dtype == DType::kFloat64 ? number : static_cast<float>(number)},
        {}};
  }
  return visit_dtype(dtype, [&]<class T>(T) {
    return integer_literal(convert<int64_t>(convert<T>(number)), dtype);
  });
}

Expr integer_literal(int64_t number, DType dtype) {
  if (is_float(dtype)) return literal(static_cast<double>(number), dtype);
  return {{Fn::kLiteral, dtype, number}, {}};
}

Expr literal_from(const Tensor& tensor, int64_t index) {
  return is_float(tensor.dtype()) ? literal(tensor.double_at(index), tensor.dtype())
                                  : integer_literal(tensor.integer_at(index), tensor.dtype());
}

Expr size_expr(const Size& size) {
  if (size.is_constant()) return integer_literal(size.hint());
  return {{Fn::kSize, DType::kInt64, 0, 0, size}, {}};
}

Expr position(int axis) { return {{Fn::kIndex, DType::kInt64, axis}, {}}; }
Expr core(DType dtype) { return {{Fn::kCore, dtype}, {}}; }
Expr partner(DType dtype) { return {{Fn::kCore, dtype, 1}, {}}; }

Expr lookup(Value* table, std::vector<Expr> indices) {
  require(std::ssize(indices) == table->rank(), kInvalid,
          "{} indices do not suit a tensor of rank {}", indices.size(), table->rank());
  for (Expr& index : indices) index = cast(index, DType::kInt64);
  return {{Fn::kLookup, table->dtype}, std::move(indices), table};
}

Expr checked_index(const Expr& index, const Size& size) {
  require(is_integer(index.dtype()), kInvalid, "indices must be integers, not {}", index.dtype());
  return call(Fn::kCheckedIndex, {cast(index, DType::kInt64), size_expr(size)});
}

Expr cast(const Expr& x, DType dtype) {
  require((x.dtype() == DType::kString) == (dtype == DType::kString), kInvalid,
          "{} cannot be used as {}", x.dtype(), dtype);
  return folded({Fn::kCast, dtype}, {x});
}

Expr checked_cast(const Expr& x, DType dtype) {
  const bool is_checked = (x.dtype() == DType::kFloat32 && dtype == DType::kFloat16) ||
                          (x.dtype() == DType::kFloat16 && dtype == DType::kFloat32);
  return is_checked ? folded({Fn::kCast, dtype, 1}, {x}) : cast(x, dtype);
}

Expr unrounded_product(const Expr& a, const Expr& b, DType dtype) {
  return is_half_width(dtype) ? Expr({Fn::kMul, dtype}, {a, b}) : cast(a * b, dtype);
}

Expr bit_cast(const Expr& x, DType dtype) {
  require(bit_width(x.dtype()) == bit_width(dtype) && x.dtype() != DType::kString &&
              dtype != DType::kString,
          kInvalid, "the bits of {} cannot be read as {}", x.dtype(), dtype);
  return folded({Fn::kBitCast, dtype}, {x});
}

Expr select(const Expr& condition, const Expr& if_true, const Expr& if_false) {
  require(condition.dtype() == DType::kBool, kInvalid, "a condition must be bool, not {}",
          condition.dtype());
  require(if_true.dtype() == if_false.dtype(), kInvalid,
          "the operands are {} and {}, but must have one dtype", if_true.dtype(), if_false.dtype());
  return folded({Fn::kSelect, if_true.dtype()}, {condition, if_true, if_false});
}

Expr call(Fn fn, std::vector<Expr> arguments) {
  const FnInfo& about = info(fn);
  require(std::ssize(arguments) == about.arity, kInvalid, "{} takes {} operands, not {}",
          about.name, about.arity, arguments.size());
  const DType dtype = arguments[0].dtype();
  require(arguments.back().dtype() == dtype, kInvalid,
          "the operands are {} and {}, but must have one dtype", dtype, arguments.back().dtype());
  require(in_domain(dtype, about.domain), kInvalid, "{} is not defined for {}", about.name, dtype);
  if ((fn == Fn::kDiv || fn == Fn::kMod || fn == Fn::kRem) && is_integer(dtype)) {
    arguments[1] = call(Fn::kCheckedDivisor, {arguments[1]});
  }
  return folded({fn, about.yields_bool ? DType::kBool : dtype}, std::move(arguments));
}

std::vector<Expr> nodes_of(const Expr& root) {
  std::unordered_set<const void*> seen;
  std::vector<Expr> nodes;
  collect(root, seen, nodes);
  return nodes;
}

Expr transform(const Expr& root, const std::function<Expr(const Expr&)>& rule) {
  std::unordered_map<const void*, Expr> rebuilt;
  for (const Expr& node : nodes_of(root)) {
    std::vector<Expr> arguments;
    bool changed = false;
    for (const Expr& argument : node.arguments()) {
      changed |=
          arguments.emplace_back(rebuilt.at(argument.identity())).identity() != argument.identity();
    }
    const Expr same_node = changed ? folded(node.token(), arguments, node.value()) : node;
    // A node may fold to one of its arguments, which the rule has seen already.
    const bool is_done = std::ranges::count(arguments, same_node.identity(), &Expr::identity) > 0;
    rebuilt.emplace(node.identity(), is_done ? same_node : rule(same_node));
  }
  return rebuilt.at(root.identity());
}

bool same_tree(const Expr& a, const Expr& b) {
  if (a.identity() == b.identity()) return true;
  std::vector<Value*> in_a;
  std::vector<Value*> in_b;
  return a.fn() == b.fn() && to_string(to_formula(a, in_a)) == to_string(to_formula(b, in_b)) &&
         in_a == in_b;
}

Expr to_expr(const Formula& formula, std::span<Value* const> inputs) {
  std::vector<Expr> nodes;
  for (const Formula::Term& term : formula.terms) {
    std::vector<Expr> arguments;
    arguments.reserve(term.arguments.size());
    for (const int argument : term.arguments) arguments.push_back(nodes[argument]);
    const bool reads = term.fn == Fn::kInput || term.fn == Fn::kLookup;
    nodes.push_back(folded(term, std::move(arguments), reads ? inputs[term.integer] : nullptr));
  }
  return nodes.back();
}

Formula to_formula(const Expr& root, std::vector<Value*>& inputs) {
  Formula formula;
  std::unordered_map<const void*, int> term_of;
  std::unordered_map<std::string, int> term_by_text;
  // Tables and elementwise inputs get slots of their own, because kernels address them differently.
  std::map<std::pair<Fn, const Value*>, int64_t> slots;
  for (const Expr& node : nodes_of(root)) {
    Formula::Term term{node.token(), {}};
    for (const Expr& argument : node.arguments())
      term.arguments.push_back(term_of.at(argument.identity()));
    if (node.value() != nullptr) {
      const auto [slot, is_new] = slots.try_emplace({node.fn(), node.value()}, std::ssize(inputs));
      if (is_new) inputs.push_back(node.value());
      term.integer = slot->second;
    }
    const auto [found, is_new] =
        term_by_text.try_emplace(text("{}{}", term, term.arguments), formula.terms.size());
    if (is_new) formula.terms.push_back(std::move(term));
    term_of.emplace(node.identity(), found->second);
  }
  return formula;
}

}  // namespace reprise
