// Operators that pick elements by their order.
#include "loaders/onnx/compose/ordering.h"
#include "loaders/onnx/operator_table.h"

namespace reprise {
namespace {

Results top_k(Import& in) {
  const int last = in.input(0)->rank() - 1;
  const int axis = in.axis(last + 1, -1);
  Value* x = in.b.move_axis(in.input(0), axis, last);
  const Size k = in.node.opset < 10 ? in.integer("k") : in.size(1);
  require(!in.guards.less(k, 0) && !in.guards.less(x->dim(last), k), Status::kBadRequest,
          "k is {}, but the axis has {} elements", k.hint(), x->dim(last).hint());
  const bool largest = in.flag("largest", true);
  Value* indices = k == 1 && largest ? in.b.reduce({Folding::kArgMax}, x, {last}, true)
                                     : sorted_positions(in.b, x, k, largest);
  std::vector<Expr> at = positions(last);
  at.emplace_back(indices);
  Value* values = in.b.map(indices->shape, lookup(x, at));
  return std::vector{in.b.move_axis(values, last, axis), in.b.move_axis(indices, last, axis)};
}

}  // namespace

OperatorTable selection_operators() { return {{"TopK", 1, 1, 2, top_k}}; }

}  // namespace reprise
