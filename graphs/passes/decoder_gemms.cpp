// Rules for the GEMMs that decoders are made of.
#include <algorithm>

#include "graphs/passes/inlining.h"
#include "graphs/passes/passes.h"
#include "graphs/passes/weights.h"
#include "ops/codegen/mma.h"

namespace reprise {
namespace {

/// The norm that only this GEMM and its siblings read, if a GEMV can do its work.
const Norm* fusable_norm(const Value* a) {
  const auto* norm = a->from<Norm>();
  const bool fusable = norm != nullptr && a->uses == 1 && a->op->outputs.size() == 1 &&
                       own_operand_count(*norm) > 0 && a->op->inputs[0]->shape == a->shape &&
                       norm->prologue.dtype() != DType::kFloat64;
  return fusable ? norm : nullptr;
}

}  // namespace

void spread_outer_product(Rewriter& r, const Op& op) {
  const auto* gemm = op.as<Gemm>();
  if (gemm == nullptr || op.inputs[0]->dim(-1) != 1 || !is_float(op.inputs[0]->dtype)) return;
  Value* b = op.inputs[1];
  const Expr product = Expr(op.inputs[0]) * r.move_axis(b, b->rank() - 1, b->rank() - 2);
  r.replace(op, r.map(op.outputs[0]->shape, with_core(epilogue_expr(op), product)));
}

void fuse_gated_gemms(Rewriter& r, const Op& op) {
  if (!has_weights(op)) return;
  Value* weights = op.inputs[1];
  if (find_mma(weights->dtype, op.as<Gemm>()->math) == nullptr) return;
  if (!weights->dim(0).is_multiple_of(8) || !weights->dim(1).is_multiple_of(8)) return;
  for (Value* cell : std::span(op.inputs).subspan(2)) {
    const Op& other = *cell->op;
    if (cell->uses != 1 || !has_weights(other) || other.inputs[0] != op.inputs[0] ||
        other.inputs[1]->shape != weights->shape || other.as<Gemm>()->math != op.as<Gemm>()->math ||
        packing_of(other.inputs[1]) != packing_of(weights))
      continue;
    const Expr epilogue =
        substitute(epilogue_expr(op), cell,
                   with_core(epilogue_expr(other), partner(core_dtype(weights->dtype))));
    if (!is_modest(epilogue)) continue;
    Value* both = stack_weights(r, {weights, other.inputs[1]});
    return r.replace(op, with_epilogue(r, op, epilogue, {op.inputs[0], both})[0]);
  }
}

void form_gemv(Rewriter& r, const Op& op) {
  const auto* gemm = op.as<Gemm>();
  if (gemm == nullptr || op.outputs[0]->is_constant) return;
  Value* a = op.inputs[0];
  Value* weights = op.inputs[1];
  const auto* packing = weights->from<Unpack>();
  if (!suits_gemv(*weights, packing != nullptr)) return;
  const bool has_few_rows = Gemv::has_few_rows(a->shape, packing != nullptr);
  if (!has_few_rows && packing == nullptr) return;

  Gemv gemv;
  std::vector<Value*> inputs{a, weights};
  if (packing != nullptr) {
    gemv.packing = *packing;
    inputs.pop_back();
    inputs.insert(inputs.end(), weights->op->inputs.begin(), weights->op->inputs.end());
  }
  if (const Norm* norm = has_few_rows ? fusable_norm(a) : nullptr) {
    inputs[0] = a->op->inputs[0];
    Norm& fused = gemv.norm.emplace(*norm);
    fused.prologue = to_formula(to_expr(norm->prologue, a->op->inputs), inputs);
    fused.epilogue = to_formula(epilogue_expr(*a->op), inputs);
  }
  gemv.epilogue = to_formula(epilogue_expr(op), inputs);
  r.replace(op, r.add(std::move(gemv), std::move(inputs))[0]);
}

}  // namespace reprise
