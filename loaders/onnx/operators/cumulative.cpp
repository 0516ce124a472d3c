// Running sums and products.
#include "loaders/onnx/compose/elements.h"
#include "loaders/onnx/compose/ordering.h"
#include "loaders/onnx/operator_table.h"

namespace reprise {
namespace {

template <Fn kMerge>
Results cumulative(Import& in) {
  Value* x = in.b.map(widened(in[0]));
  const int axis = checked_axis(in.guards.fix(in.size(1)), x->rank());
  const bool reverse = in.flag("reverse");
  Expr totals = inclusive_scan(in.b, kMerge, x, axis, reverse);
  if (in.flag("exclusive")) {
    std::vector<Expr> at = positions(x->rank());
    at[axis] = at[axis] + (reverse ? 1.0 : -1.0);
    totals = select(is_within(at[axis], x->dim(axis)), lookup(totals.value(), at),
                    literal(kMerge == Fn::kMul ? 1 : 0, x->dtype));
  }
  return in.b.map(x->shape, cast(totals, in[0].dtype()));
}

}  // namespace

OperatorTable cumulative_operators() {
  return {
      {"CumProd", 26, 2, 2, cumulative<Fn::kMul>},
      {"CumSum", 11, 2, 2, cumulative<Fn::kAdd>},
  };
}

}  // namespace reprise
