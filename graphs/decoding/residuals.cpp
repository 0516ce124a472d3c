#include "graphs/decoding/rewrites.h"
#include "graphs/passes/inlining.h"

namespace reprise {
namespace {

constexpr DType kWide = DType::kFloat32;

/// For each sum that was widened, the rounded value that stands in for it.
using Widened = std::map<const Value*, Value*>;

Expr unrounded(const Expr& x, const Widened& widened) {
  const auto found = x.fn() == Fn::kInput ? widened.find(x.value()) : widened.end();
  return found != widened.end() ? found->second : cast(x, kWide);
}

void widen_sum(Rewriter& r, const Op& gemm, Widened& widened) {
  const Expr sum = epilogue_expr(gemm);
  const auto is_residual = [](const Expr& x) {
    return x.fn() == Fn::kInput && !behind_views(x.value())->is_constant;
  };
  if (sum.fn() != Fn::kAdd || !is_half_width(sum.dtype()) ||
      !(is_residual(sum[0]) || is_residual(sum[1])))
    return;
  Value* wide = with_epilogue(r, gemm, unrounded(sum[0], widened) + unrounded(sum[1], widened))[0];
  Value* rounded = r.cast(wide, sum.dtype());
  widened[rounded] = wide;
  r.replace(gemm, rounded);
}

void widen_input(Rewriter& r, const Op& op, const Widened& widened) {
  Norm norm = *op.as<Norm>();
  if (!norm.prologue.is_identity() || norm.keeps_input || !widened.contains(op.inputs[0])) return;
  std::vector<Value*> inputs{widened.at(op.inputs[0])};
  norm.prologue = Formula::of_input(kWide);
  norm.epilogue = to_formula(epilogue_expr(op), inputs);
  r.replace(op, r.add(norm, inputs)[0]);
}

}  // namespace

void widen_residuals(Graph& graph) {
  Widened widened;
  Rewriter::sweep(graph, [&](Rewriter& r, const Op& op) {
    if (op.as<Gemm>() != nullptr) widen_sum(r, op, widened);
    if (op.as<Norm>() != nullptr) widen_input(r, op, widened);
  });
}

}  // namespace reprise
