#pragma once

#include "ops/ir/expr.h"

namespace reprise {

/// Adds ops to a graph. It checks each against its schema, records the guards that its decisions
/// need, and drops ops that would change nothing. Axes here are never negative.
class Builder {
 public:
  explicit Builder(Graph& graph) : graph(graph), guards(graph.guards) {}

  /// The results of any primitive. An empty result needs no op, and gets none.
  std::vector<Value*> add(Attributes attributes, std::vector<Value*> inputs);

  Value* input(int port, DType dtype, const Shape& shape);
  Value* constant(const Tensor& tensor);
  Value* fill(const Shape& shape, const Expr& element) { return map(shape, element); }
  /// A tensor of integers or booleans with these elements.
  Value* sizes(const Shape& elements, const Shape& shape, DType dtype = DType::kInt64);

  // Views.
  Value* view(const View& view, Value* x);
  Value* reshape(Value* x, const Shape& shape);
  Value* transpose(Value* x, const std::vector<int>& axes);
  Value* move_axis(Value* x, int from, int to);
  /// `count` entries of one axis. The caller keeps them in range.
  Value* slice(Value* x, int axis, const Size& start, const Size& count, int64_t step = 1);
  /// Adds leading axes as NumPy does.
  Value* broadcast(Value* x, const Shape& shape);
  Value* unsqueeze(Value* x, int axis);
  Value* squeeze(Value* x, int axis);
  Shape broadcast_shape(const Shape& a, const Shape& b);

  // Maps.
  /// Over the shape that the expression's inputs broadcast to.
  Value* map(const Expr& element);
  Value* map(const Shape& shape, const Expr& element);
  /// A map that stays an op of its own even if it only reads a value.
  Value* materialise(const Shape& shape, const Expr& element);
  /// Broadcasts the expression's inputs to `shape`, and makes literals of one-element constants.
  Expr bind(const Shape& shape, const Expr& element);
  Value* cast(Value* x, DType dtype) { return map(reprise::cast(x, dtype)); }
  Value* concat(std::vector<Value*> parts, int axis);
  /// ONNX's Gather.
  Value* gather(Value* table, Value* indices, int axis);
  /// Negative amounts crop.
  Value* pad(Value* x, const Shape& before, const Shape& after, const Expr& filler);

  // The other primitives, with the views that bring their operands into shape.
  Value* reduce(Reduce how, Value* x, std::vector<int> axes, bool keep_dims);
  Value* softmax(Value* x, int axis, bool log = false);
  /// Over the axes from `first_axis` on. The result of a 16-bit float is float32, not yet rounded.
  Value* norm(Value* x, int first_axis, bool centred, double epsilon);
  /// NumPy's matmul.
  Value* matmul(Value* a, Value* b);
  /// Channels last, with one to three spatial axes and `pads` as ONNX orders them. The bias may be
  /// null.
  Value* conv(Value* x, Value* weights, Value* bias, Dims strides, Dims dilations, Shape pads,
              int64_t groups);
  Value* scan(Scan how, Value* x, int axis, bool reverse = false);
  /// The positions of the first `count` in order along the last axis.
  Value* sort(Value* x, const Size& count, bool descending = false);
  Value* scatter(Value* data, Value* targets, Value* updates, std::optional<Fn> merge = {});

  Graph& graph;
  Guards& guards;
  /// The nodes of the file that new ops are counted towards.
  std::vector<int> nodes;
  /// The region that is being built, and the latest that was begun. See
  /// ops/primitives/control/regions.h.
  int region = 0, latest_region = 0;
  /// The number of the current iteration of each loop around what is being built, outermost first.
  std::vector<Value*> iterations;
  /// How many iterations have been built inside others.
  int64_t nested_iterations = 0;
  /// How often each branch or loop inside the outermost region has failed to become a region.
  std::map<const void*, int> failed_regions;

 private:
  bool is_empty(const Shape& shape);
  Value* empty(const Type& type);
};

/// position(0) to position(rank - 1).
std::vector<Expr> positions(int rank);
/// The least and greatest value of a dtype, infinite for floats.
Expr lowest(DType dtype);
Expr highest(DType dtype);

}  // namespace reprise
