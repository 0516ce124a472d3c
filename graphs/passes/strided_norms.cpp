#include "graphs/passes/inlining.h"
#include "graphs/passes/passes.h"
#include "ops/primitives/cpu.h"
#include "ops/primitives/view/layout.h"

namespace reprise {

void split_strided_norm(Rewriter& r, const Op& op) {
  constexpr int64_t kLeastLength = 256;  // shorter rows stay in the cache between a norm's passes
  const auto* norm = op.as<Norm>();
  if (norm == nullptr || !norm->centred || !norm->prologue.is_identity()) return;
  Value* x = op.inputs[0];
  const int last = x->rank() - 1;
  const bool is_short = x->dim(last).is_constant() && x->dim(last).hint() < kLeastLength;
  if (last < 1 || is_short || x->is_constant || !is_addressable(x) ||
      trace(x).strides()[last - 1] != 1)
    return;

  const auto turned = [&](Value* value) { return r.move_axis(value, last, last - 1); };
  const std::vector<Value*> moments = r.add(Reduce{Folding::kMoments}, {x});
  Value* scale = r.map(1.0 / call(Fn::kSqrt, {Expr(moments[1]) + norm->epsilon}));
  const Expr normalised =
      (cast(turned(x), arithmetic_dtype(x->dtype)) - r.unsqueeze(moments[0], last - 1)) *
      r.unsqueeze(scale, last - 1);
  const Expr element = transform(epilogue_expr(op), [&](const Expr& node) -> Expr {
    if (node.fn() == Fn::kCore) return cast(normalised, node.dtype());
    return node.fn() == Fn::kInput ? turned(node.value()) : node;
  });
  r.replace(op, turned(r.map(turned(x)->shape, element)));
}

}  // namespace reprise
