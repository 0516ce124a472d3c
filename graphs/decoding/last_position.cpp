#include <algorithm>

#include "graphs/decoding/rewrites.h"
#include "graphs/passes/inlining.h"

namespace reprise {
namespace {

/// Moves a slice towards the inputs, through each op that treats the axis's entries apart.
class LastPosition {
 public:
  LastPosition(Builder& b, Value* root) : b_(b) {
    std::vector<Value*> attended;
    for (const Op* op : ops_behind({&root, 1})) {
      if (op->as<CachedAttention>() != nullptr) attended.push_back(op->outputs[0]);
    }
    for (const Op* op : ops_behind(attended)) needed_whole_.insert(op);
  }

  Value* of(Value* value, int axis, int depth = 0) {
    constexpr int kDeepest = 256;
    if (value->dim(axis) == 1) return value;
    if (const auto known = done_.find({value, axis}); known != done_.end()) return known->second;
    const bool moves = depth < kDeepest && !value->is_constant &&
                       !needed_whole_.contains(value->op) && value->op->outputs.size() == 1;
    Value* last = moves ? through(*value->op, axis, depth + 1) : nullptr;
    if (last == nullptr) last = b_.slice(value, axis, value->dim(axis) - 1, 1);
    return done_[{value, axis}] = last;
  }

 private:
  Value* through(const Op& op, int axis, int depth) {
    const Value& result = *op.outputs[0];
    const auto sliced = [&](const Formula& formula) {
      return transform(to_expr(formula, op.inputs), [&](const Expr& node) -> Expr {
        if (node.fn() == Fn::kInput) return of(node.value(), axis, depth);
        const bool is_position = node.fn() == Fn::kIndex && node.token().integer == axis;
        return is_position ? size_expr(result.dim(axis) - 1) : node;
      });
    };
    const auto add = [&](const Attributes& attributes, const std::vector<Value*>& inputs) {
      b_.nodes = op.nodes;
      return b_.add(attributes, inputs)[0];
    };
    Shape shape = result.shape;
    shape[axis] = 1;
    const bool is_row = axis + 1 < result.rank();
    std::vector<Value*> inputs;

    if (const auto* view = op.as<View>()) return through_view(*view, op.inputs[0], axis, depth);
    if (const auto* map = op.as<Map>()) {
      const Expr element = sliced(map->formula);
      b_.nodes = op.nodes;
      return b_.map(shape, element);
    }
    if (op.as<Reduce>() != nullptr) return add(op.attributes, {of(op.inputs[0], axis, depth)});
    if (const auto* norm = op.as<Norm>(); norm != nullptr && is_row) {
      const Formula prologue = to_formula(sliced(norm->prologue), inputs);
      const Formula epilogue = to_formula(sliced(norm->epilogue), inputs);
      return add(Norm{shape, norm->centred, norm->epsilon, prologue, epilogue}, inputs);
    }
    if (const auto* gemm = op.as<Gemm>(); gemm != nullptr && is_row && op.inputs[1]->rank() == 2) {
      inputs.assign(op.inputs.begin(), op.inputs.begin() + gemm->operand_count());
      inputs[0] = of(inputs[0], axis, depth);
      Gemm last = *gemm;
      last.epilogue = to_formula(sliced(gemm->epilogue), inputs);
      return add(last, inputs);
    }
    return nullptr;
  }

  Value* through_view(View view, Value* input, int axis, int depth) {
    if (view.kind == View::Kind::kSlice) return nullptr;
    const std::optional<int> before = view.kind == View::Kind::kBroadcast ? axis
                                      : view.kind == View::Kind::kTranspose
                                          ? view.axes[axis]
                                          : axis_after_reshape(view.shape, axis, input->shape);
    view.shape[axis] = 1;
    return before ? b_.view(view, of(input, *before, depth)) : nullptr;
  }

  Builder& b_;
  std::set<const Op*> needed_whole_;
  std::map<std::pair<const Value*, int>, Value*> done_;
};

}  // namespace

Value* last_position(Builder& b, Value* value, int axis) {
  return LastPosition(b, value).of(value, axis);
}

}  // namespace reprise
