#include <algorithm>

#include "graphs/decoding/rewrites.h"
#include "graphs/passes/cached_attention.h"
#include "graphs/passes/inlining.h"
#include "ops/ir/registry.h"
#include "runtime/support/error.h"

namespace reprise {
namespace {

class Batcher {
 public:
  Batcher(Graph& graph, const BatchInputs& inputs)
      : b_(graph),
        rows_(inputs.rows),
        chains_(inputs.chains),
        lengths_(inputs.lengths),
        batched_(inputs.by_row) {}

  void add(const Op& op) {
    if (op.as<Input>() != nullptr || op.outputs[0]->is_constant) return;
    b_.nodes = op.nodes;
    for (const Size& size : op.outputs[0]->shape) check_grows_by_one(size);
    const std::vector<Value*> results =
        std::visit([&](const auto& attributes) { return batched(attributes, op); }, op.attributes);
    for (size_t index = 0; index < results.size(); ++index)
      batched_[op.outputs[index]] = results[index];
  }

  Value* rows_of(Value* value) {
    const auto found = batched_.find(value);
    return found != batched_.end() ? found->second : b_.broadcast(value, with_rows(value->shape));
  }

 private:
  using Values = std::vector<Value*>;

  Shape with_rows(Shape shape) const {
    shape.insert(shape.begin(), rows_);
    return shape;
  }

  static int64_t value_at(const Size& size, int symbol, int64_t value) {
    return size.substitute([&](int other, int64_t) { return other == symbol ? value : 0; }).hint();
  }

  bool is_shared(const Size& size) const { return size.is_constant() || lengths_.empty(); }

  void check_grows_by_one(const Size& size) const {
    require(is_shared(size) || (size - value_at(size, -1, 0)).as_symbol(), Status::kUnsupported,
            "a tensor's size is {}, which is not a length plus a constant", size);
  }

  static void check_fixed(const Size& size, const Op& op) {
    require(size.is_constant(), Status::kUnsupported,
            "a {} that is no part of an attention runs over all positions",
            registry().schema(op.attributes).name);
  }

  /// The size in the row of this element.
  Expr size_in_row(const Size& size) {
    if (lengths_.empty()) return size_expr(size);
    const int64_t base = value_at(size, -1, 0);
    Size linear = base;
    Expr element = integer_literal(base);
    std::map<int, int64_t> hints;
    size.substitute([&](int symbol, int64_t hint) { return hints[symbol] = hint; });
    for (const auto& [symbol, sequence_table] : lengths_) {
      const int64_t factor = value_at(size, symbol, 1) - base;
      if (factor == 0) continue;
      linear += Size::symbol(symbol, hints[symbol]) * factor;
      const Expr length =
          lookup(rows_of(sequence_table), {position(0), integer_literal(0), integer_literal(1)});
      element = element + length * integer_literal(factor);
    }
    require(linear == size, Status::kUnsupported, "it computes {} from the cache's length", size);
    return element;
  }

  /// With `takes_batch_axis` the rows take the place of a leading axis of size 1.
  Expr batched(const Expr& element, const Shape& shape, bool takes_batch_axis = false) {
    const auto moved = [&](int axis) { return position(takes_batch_axis ? axis : axis + 1); };
    return transform(element, [&](const Expr& node) -> Expr {
      switch (node.fn()) {
        case Fn::kSize: return size_in_row(node.token().size);
        case Fn::kIndex: return moved(static_cast<int>(node.token().integer));
        case Fn::kCheckedIndex:
        case Fn::kCheckedDivisor: {
          // An element that its row does not have must not fail the request.
          std::vector<Expr> arguments = node.arguments();
          const Expr harmless = literal(node.fn() == Fn::kCheckedIndex ? 0 : 1, node.dtype());
          for (int axis = 0; axis < std::ssize(shape); ++axis) {
            if (is_shared(shape[axis])) continue;
            arguments[0] = select(moved(axis) < size_in_row(shape[axis]), arguments[0], harmless);
          }
          return call(node.fn(), arguments);
        }
        case Fn::kInput:
          return takes_batch_axis ? b_.squeeze(rows_of(node.value()), 1) : rows_of(node.value());
        case Fn::kLookup: {
          if (!batched_.contains(node.value())) return node;
          std::vector<Expr> indices = node.arguments();
          indices.insert(indices.begin(), position(0));
          return lookup(rows_of(node.value()), indices);
        }
        default: return node;
      }
    });
  }

  Formula batched(const Formula& formula, const Op& op, Values& inputs) {
    const Shape& shape = op.outputs[0]->shape;
    return to_formula(b_.bind(with_rows(shape), batched(to_expr(formula, op.inputs), shape)),
                      inputs);
  }

  Values batched(const Map& map, const Op& op) {
    return {b_.materialise(with_rows(map.shape), batched(expr_of(op), map.shape))};
  }

  Values batched(View view, const Op& op) {
    Value* input = op.inputs[0];
    if (view.kind == View::Kind::kSlice && !is_static(view.starts)) {
      std::vector<Expr> indices;
      indices.reserve(view.starts.size());
      for (int axis = 0; axis < input->rank(); ++axis) {
        indices.push_back(position(axis) * integer_literal(view.steps[axis]) +
                          size_expr(view.starts[axis]));
      }
      return {b_.map(with_rows(view.shape), batched(lookup(input, indices), view.shape))};
    }
    for (int axis = 0; view.kind == View::Kind::kReshape && axis < input->rank(); ++axis) {
      require(is_shared(input->dim(axis)) || axis_after_reshape(input->shape, axis, view.shape),
              Status::kUnsupported, "a reshape mixes the positions with another axis");
    }
    view.shape = with_rows(view.shape);
    if (view.kind == View::Kind::kTranspose) {
      for (int& axis : view.axes) ++axis;
      view.axes.insert(view.axes.begin(), 0);
    } else if (view.kind == View::Kind::kSlice) {
      view.starts.insert(view.starts.begin(), 0);
      view.steps.insert(view.steps.begin(), 1);
    }
    return {b_.view(view, rows_of(input))};
  }

  Values batched(Norm norm, const Op& op) {
    check_fixed(norm.shape.back(), op);
    Values inputs;
    norm.shape = with_rows(norm.shape);
    norm.prologue = batched(norm.prologue, op, inputs);
    norm.epilogue = batched(norm.epilogue, op, inputs);
    return b_.add(norm, inputs);
  }

  Values batched(Gemm gemm, const Op& op) {
    Value* a = rows_of(op.inputs[0]);
    Value* b = op.inputs[1];
    check_fixed(a->dim(-1), op);
    if (b->rank() > 2 || batched_.contains(b)) {
      Shape shape = a->shape;
      shape[a->rank() - 2] = b->dim(-2);
      for (b = rows_of(b); b->rank() < a->rank();) b = b_.unsqueeze(b, 1);
      b = b_.broadcast(b, shape);
    }
    Values inputs{a, b};
    if (gemm.block > 0) inputs.push_back(op.inputs[2]);
    gemm.epilogue = batched(gemm.epilogue, op, inputs);
    return b_.add(gemm, inputs);
  }

  Values batched(const GroupedGemm& gemm, const Op& op) {
    Values inputs = op.inputs;
    for (Value*& input : std::span(inputs).first(2)) input = rows_of(input);
    const auto is_by_row = [&](const Value* table) { return batched_.contains(table); };
    require(std::ranges::none_of(std::span(inputs).subspan(2), is_by_row), Status::kUnsupported,
            "the weights of its experts depend on the tokens");
    return b_.add(gemm, inputs);
  }

  Values batched(Conv conv, const Op& op) {
    Shape shape = op.outputs[0]->shape;
    require(shape[0] == 1 && is_static(op.inputs[0]->shape) && !batched_.contains(op.inputs[1]),
            Status::kUnsupported, "it has a convolution that cannot be batched");
    Values inputs{b_.squeeze(rows_of(op.inputs[0]), 1), op.inputs[1]};
    const Expr epilogue = batched(to_expr(conv.epilogue, op.inputs), shape, true);
    shape[0] = rows_;
    conv.epilogue = to_formula(b_.bind(shape, epilogue), inputs);
    return {b_.unsqueeze(b_.add(conv, inputs)[0], 1)};
  }

  Values batched(const Scatter& scatter, const Op& op) {
    Values inputs;
    for (Value* input : op.inputs) {
      if (!lengths_.empty()) check_fixed(product(input->shape), op);
      Shape shape = input->shape;
      shape[0] *= rows_;
      inputs.push_back(b_.reshape(rows_of(input), shape));
    }
    return {b_.reshape(b_.add(scatter, inputs)[0], with_rows(op.outputs[0]->shape))};
  }

  Values batched(const DeltaRule& rule, const Op& op) {
    require(op.inputs[0]->dim(0) == 1, Status::kUnsupported, "its linear attention has a batch");
    check_fixed(op.inputs[0]->dim(2), op);
    Values inputs;
    for (Value* input : op.inputs) inputs.push_back(b_.squeeze(rows_of(input), 1));
    Values results = b_.add(rule, inputs);
    for (Value*& result : results) result = b_.unsqueeze(result, 1);
    return results;
  }

  Values batched(const StateAccess& access, const Op& op) {
    Values inputs = op.inputs;
    for (Value*& input : std::span(inputs).subspan(CachedAttention::kSequenceTable))
      input = b_.squeeze(rows_of(input), 1);
    return {b_.unsqueeze(b_.add(access, inputs)[0], 1)};
  }

  Values batched(const CachedAttention& cached, const Op& op) {
    CachedAttentionParts parts = CachedAttentionParts::of(op);
    parts.attributes.shape[0] = rows_;
    if (!lengths_.empty()) parts.attributes.length.reset();
    parts.attributes.chains = chains_ && cached.appended != 0;
    for (Value*& operand : std::span(parts.operands).subspan(CachedAttention::kSequenceTable))
      operand = b_.squeeze(rows_of(operand), 1);
    for (Expr& element : parts.elements) element = batched(element, cached.shape, true);
    for (Expr& summand : parts.summands) summand = batched(summand, cached.shape, true);
    return {b_.unsqueeze(parts.build(b_), 1)};
  }

  template <class Primitive>
  Values batched(const Primitive& /*attributes*/, const Op& op) {
    constexpr bool kIsByRow = std::is_same_v<Primitive, Reduce> ||
                              std::is_same_v<Primitive, Quantise> ||
                              std::is_same_v<Primitive, Softmax> ||
                              std::is_same_v<Primitive, Sort> || std::is_same_v<Primitive, Scan>;
    require(kIsByRow, Status::kUnsupported, "it has a {} that cannot be batched",
            registry().schema(op.attributes).name);
    check_fixed(op.inputs[0]->dim(-1), op);
    return b_.add(op.attributes, {rows_of(op.inputs[0])});
  }

  Builder b_;
  Size rows_;
  bool chains_;
  std::map<int, Value*> lengths_;
  std::map<const Value*, Value*> batched_;
};

}  // namespace

void batch_sequences(Graph& graph, const BatchInputs& inputs) {
  Batcher batcher(graph, inputs);
  for (const Op* op : graph.live_ops()) batcher.add(*op);
  for (Value*& output : graph.outputs) output = batcher.rows_of(output);
}

}  // namespace reprise
