#include <algorithm>

#include "graphs/passes/float16_range.h"
#include "graphs/passes/inlining.h"
#include "graphs/passes/passes.h"

namespace reprise {

bool PassOptions::keeps(const std::vector<int>& nodes) const {
  return std::ranges::any_of(nodes, [&](int node) {
    return float32_nodes.contains(node) || (range != nullptr && range->has_overflowed(node));
  });
}

bool PassOptions::round_operands(Builder& b, std::span<Value*> operands, DType dtype) const {
  for (Value*& x : operands) {
    if (x->dtype == dtype) continue;
    const bool can_overflow = x->dtype == DType::kFloat32 && dtype == DType::kFloat16;
    const std::optional<bool> fits = can_overflow ? range->holds(b, behind_views(x)) : true;
    if (fits == false) return false;
    x = b.map(fits ? cast(x, dtype) : checked_cast(x, dtype));
  }
  return true;
}

DType PassOptions::gemm_dtype(DType dtype, const std::vector<int>& nodes) const {
  if (dtype != DType::kFloat32 || keeps(nodes)) return dtype;
  if (precision == Precision::kFloat16 || precision == Precision::kFloat8) return DType::kFloat16;
  return precision == Precision::kBFloat16 ? DType::kBFloat16 : dtype;
}

// Only operands are rounded. Masks, epsilons and the residual stream keep float32's range.
void lower_precision(Rewriter& r, const Op& op, const PassOptions& options) {
  const bool is_gemm = op.as<Gemm>() != nullptr || op.as<Conv>() != nullptr;
  if (!is_gemm || op.inputs[0]->dtype != DType::kFloat32 || op.outputs[0]->is_constant) return;
  const bool is_ieee = options.precision == Precision::kIeee;
  if (options.precision == Precision::kFloat32 || (options.keeps(op.nodes) && !is_ieee)) return;
  if (is_ieee || options.precision == Precision::kTensorFloat32) {
    Attributes attributes = op.attributes;
    std::visit(
        [&](auto& a) {
          if constexpr (requires { a.math; }) a.math = is_ieee ? Math::kIeee : Math::kTf32;
        },
        attributes);
    return r.replace(op, r.add(attributes, op.inputs)[0]);
  }
  const DType dtype = options.gemm_dtype(DType::kFloat32, op.nodes);
  std::vector operands{op.inputs[0], op.inputs[1]};
  if (!options.round_operands(r, operands, dtype)) return;
  const Expr epilogue = transform(epilogue_expr(op), [&](const Expr& node) {
    return node.fn() == Fn::kCore ? checked_cast(core(dtype), DType::kFloat32) : node;
  });
  r.replace(op, with_epilogue(r, op, epilogue, operands)[0]);
}

}  // namespace reprise
