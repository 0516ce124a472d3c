// Running sums and products.
#include "loaders/onnx/operator_table.h"

namespace reprise {
namespace {

template <Folding kKind>
Results cumulative(Import& in) {
  const int axis = checked_axis(in.guards.fix(in.size(1)), in.input(0)->rank());
  return in.b.scan({kKind, in.flag("exclusive")}, in.input(0), axis, in.flag("reverse"));
}

}  // namespace

OperatorTable cumulative_operators() {
  return {
      {"CumProd", 26, 2, 2, cumulative<Folding::kProduct>},
      {"CumSum", 11, 2, 2, cumulative<Folding::kSum>},
  };
}

}  // namespace reprise
