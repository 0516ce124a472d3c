// Rules for the formulas that follow a quantised GEMM, or that quantise a result.
#include <algorithm>
#include <array>
#include <cmath>

#include "graphs/passes/inlining.h"
#include "graphs/passes/passes.h"

namespace reprise {
namespace {

/// `x` is what a quantiser rounds: a quotient, perhaps cast, shifted and clamped.
Expr by_reciprocal(const Expr& x) {
  if (!is_float(x.dtype())) return x;
  if (x.fn() == Fn::kDiv) {
    const auto scale = static_cast<float>(x[1].as_literal().value_or(0));
    const bool has_one =
        x.dtype() != DType::kFloat64 && std::isnormal(scale) && std::isnormal(1 / scale);
    return has_one ? x[0] * (1 / scale) : x;
  }
  if (x.fn() != Fn::kCast && x.fn() != Fn::kMin && x.fn() != Fn::kMax && x.fn() != Fn::kSub)
    return x;
  std::vector<Expr> arguments = x.arguments();
  arguments[0] = by_reciprocal(arguments[0]);
  return {x.token(), std::move(arguments)};
}

/// `code` is about to be cast to 8 bits. Only the rounding that it shifts and clamps is a
/// quantiser's.
Expr with_cheap_rounding(const Expr& code) {
  if (code.fn() == Fn::kRound) return {code.token(), {by_reciprocal(code[0])}};
  constexpr std::array kSteps{Fn::kSelect, Fn::kLessEqual, Fn::kMin, Fn::kMax, Fn::kAdd};
  if (std::ranges::count(kSteps, code.fn()) == 0) return code;
  std::vector<Expr> arguments = code.arguments();
  for (Expr& argument : arguments) argument = with_cheap_rounding(argument);
  return {code.token(), std::move(arguments)};
}

bool is_widened_int32(const Expr& x) {
  return x.fn() == Fn::kCast && x[0].dtype() == DType::kInt32 &&
         (x.dtype() == DType::kFloat64 || x.dtype() == DType::kInt64);
}

Expr simplified(const Expr& root) {
  return transform(root, [](const Expr& x) {
    if (x.fn() != Fn::kCast) return x;
    if (is_widened_int32(x[0])) return cast(x[0][0], x.dtype());
    if (!is_quantised(x.dtype())) return x;
    return Expr(x.token(), {is_float(x.dtype()) ? by_reciprocal(x[0]) : with_cheap_rounding(x[0])});
  });
}

/// Dynamic quantisation's files multiply the two scales in a node of its own, for each GEMM.
Expr with_scales_apart(Builder& b, const Expr& epilogue) {
  constexpr size_t kTermsOfProduct = 3;
  return transform(epilogue, [&](const Expr& x) {
    if (x.fn() != Fn::kInput || !is_private(x.value()) || !trace(x.value()).has_broadcast())
      return x;
    const Value* source = behind_views(x.value());
    const auto* map = source->from<Map>();
    const bool is_product =
        map != nullptr && !source->is_constant && is_elementwise(map->formula) &&
        map->formula.terms.size() == kTermsOfProduct && map->formula.terms.back().fn == Fn::kMul;
    return is_product ? formula_behind(b, x.value()).value_or(x) : x;
  });
}

/// Whether the op that makes `value` could also copy it, or find its range.
bool can_gain_last_result(const Value& value) {
  const Op& op = *value.op;
  if (value.is_constant || &value != op.outputs[0] || copy_of(op.attributes) != nullptr ||
      finds_range(op.attributes))
    return false;
  if (op.as<Gemm>() != nullptr || op.as<Conv>() != nullptr)
    return is_quantised(op.inputs[0]->dtype) && !epilogue_of(op.attributes)->is_gated();
  return op.as<Norm>() != nullptr || op.as<Attention>() != nullptr;
}

/// The results of `source` with a copy, or with none its range.
std::vector<Value*> add_last_result(Rewriter& r, const Op& source,
                                    const std::optional<Formula>& copy) {
  Attributes attributes = source.attributes;
  std::visit(
      [&](auto& a) {
        if constexpr (requires { a.copy; }) {
          a.copy = copy;
          a.finds_range = !copy;
        }
      },
      attributes);
  std::vector<Value*> results = r.add(std::move(attributes), source.inputs);
  std::vector<int>& nodes = results[0]->op->nodes;
  nodes.insert(nodes.begin(), source.nodes.begin(), source.nodes.end());
  return results;
}

void replace_results(Rewriter& r, const Op& source, std::span<Value* const> results) {
  for (size_t index = 0; index < source.outputs.size(); ++index)
    r.replace(source.outputs[index], results[index]);
}

}  // namespace

void simplify_quantised(Rewriter& r, const Op& op) {
  const Formula* formula = epilogue_of(op.attributes);
  if (formula == nullptr || op.outputs[0]->is_constant) return;
  const bool reads_codes = op.as<Norm>() == nullptr && is_quantised(op.inputs[0]->dtype);
  if (!reads_codes && std::ranges::none_of(formula->terms, is_quantised, &Token::dtype)) return;
  const Expr epilogue = epilogue_expr(op);
  const Expr simpler = simplified(reads_codes ? with_scales_apart(r, epilogue) : epilogue);
  if (!same_tree(simpler, epilogue)) r.replace(op, with_epilogue(r, op, simpler)[0]);
}

void fuse_quantised_copy(Rewriter& r, const Op& op) {
  const auto* map = op.as<Map>();
  if (map == nullptr || !is_quantised(map->formula.dtype()) || op.inputs.size() != 1 ||
      !is_elementwise(map->formula) || map->formula.contains(Fn::kSize) ||
      map->formula.checks_range())
    return;
  const Layout layout = trace(op.inputs[0]);
  Value* value = layout.base;
  const Op& source = *value->op;
  if (!layout.is_whole() || !can_gain_last_result(*value) || !is_float(value->dtype) ||
      is_storage_only(value->dtype))
    return;
  std::vector<Value*> none;
  const Formula copy =
      to_formula(simplified(substitute(expr_of(op), op.inputs[0], core(value->dtype))), none);
  const std::vector<Value*> results = add_last_result(r, source, copy);
  r.replace(op, r.reshape(results.back(), map->shape));
  replace_results(r, source, results);
}

void find_range_at_source(Rewriter& r, const Op& op) {
  if (op.as<Quantise>() == nullptr || op.inputs[0]->rank() != 1) return;
  const Layout layout = trace(op.inputs[0]);
  const Value& value = *layout.base;
  if (!layout.is_whole() || value.dtype != DType::kFloat32 || !can_gain_last_result(value)) return;
  const std::vector<Value*> results = add_last_result(r, *value.op, std::nullopt);
  Value* row = r.reshape(results[0], op.inputs[0]->shape);
  replace_results(r, op, r.add(op.attributes, {row, results.back()}));
  replace_results(r, *value.op, results);
}

}  // namespace reprise
