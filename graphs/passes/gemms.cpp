// Rules that reshape GEMMs.
#include <algorithm>

#include "graphs/passes/inlining.h"
#include "graphs/passes/passes.h"
#include "graphs/passes/weights.h"
#include "runtime/support/text.h"

namespace reprise {
namespace {

bool only_adds_bias(const Op& op) {
  const Expr epilogue = epilogue_expr(op);
  return epilogue.fn() == Fn::kAdd && epilogue[0].fn() == Fn::kCore &&
         epilogue[1].fn() == Fn::kInput && behind_views(epilogue[1].value())->is_constant;
}

void merge(Rewriter& r, const std::vector<const Op*>& siblings) {
  const Op& first = *siblings[0];
  Shape shape = first.outputs[0]->shape;
  shape.back() = 0;
  std::vector<int> all_nodes;
  for (const Op* sibling : siblings) {
    shape.back() += sibling->outputs[0]->dim(-1);
    all_nodes.insert(all_nodes.end(), sibling->nodes.begin(), sibling->nodes.end());
  }
  std::vector<Value*> inputs{first.inputs[0]};
  for (size_t slot = 1; slot < first.inputs.size(); ++slot) {
    std::vector<Value*> parts;
    parts.reserve(siblings.size());
    for (const Op* sibling : siblings)
      parts.push_back(slot == 1 ? sibling->inputs[1]
                                : as_constant_vector(r, sibling->inputs[slot]));
    inputs.push_back(slot == 1 ? stack_weights(r, parts) : r.broadcast(r.concat(parts, 0), shape));
  }
  r.nodes = std::move(all_nodes);
  Value* all = r.add(first.attributes, inputs)[0];
  Size start;
  for (const Op* sibling : siblings) {
    const Size count = sibling->outputs[0]->dim(-1);
    r.nodes = sibling->nodes;
    r.replace(*sibling, r.slice(all, all->rank() - 1, start, count));
    start += count;
  }
}

}  // namespace

bool bias_like_siblings(Graph& graph) {
  std::set<const Value*> read_with_bias;
  for (const Op* op : graph.live_ops()) {
    if (has_weights(*op) && only_adds_bias(*op)) read_with_bias.insert(op->inputs[0]);
  }
  return Rewriter::sweep(graph, [&](Rewriter& r, const Op& op) {
    const Value& result = *op.outputs[0];
    if (!has_weights(op) || !op.as<Gemm>()->epilogue.is_identity() ||
        !read_with_bias.contains(op.inputs[0]))
      return;
    const std::vector<double> zeros(result.dim(-1).hint(), -0.0);  // x + -0 is x, even for -0
    Value* bias = r.constant(Tensor::from_doubles(result.dtype, {std::ssize(zeros)}, zeros));
    r.replace(op, with_epilogue(r, op, core(result.dtype) + r.broadcast(bias, result.shape))[0]);
  });
}

bool merge_sibling_gemms(Graph& graph) {
  Builder b(graph);
  // A merged result is strided, which an output would pay for with a copy.
  std::set<const Value*> wanted_dense;
  for (Value* output : graph.outputs) wanted_dense.insert(behind_views(output));
  std::map<std::string, std::vector<const Op*>> families;
  for (const Op* op : graph.live_ops()) {
    if (!has_weights(*op) || wanted_dense.contains(op->outputs[0])) continue;
    std::string key =
        text("{} {} {}", op->inputs[0]->id, op->attributes, packing_of(op->inputs[1]));
    bool by_column = true;
    for (Value* operand : std::span(op->inputs).subspan(2)) {
      by_column &= as_constant_vector(b, operand) != nullptr;
      key += to_string(operand->dtype);
    }
    if (by_column) families[key].push_back(op);
  }
  std::map<const Op*, const std::vector<const Op*>*> by_first;
  for (const auto& [key, family] : families) {
    if (family.size() > 1) by_first[family[0]] = &family;
  }
  return Rewriter::sweep(graph, [&](Rewriter& r, const Op& op) {
    if (const auto found = by_first.find(&op); found != by_first.end()) merge(r, *found->second);
  });
}

void pad_gemm(Rewriter& r, const Op& op) {
  constexpr int64_t kMultiple = 8;
  constexpr int64_t kLeastWeights = 1
                                    << 14;  // below this, the copies that padding brings cost more
  if (!has_weights(op) || !is_half_width(op.inputs[1]->dtype) ||
      op.inputs[1]->from<Unpack>() != nullptr)
    return;
  const Dims weights = hints(op.inputs[1]->shape);
  const int64_t more_n = round_up(weights[0], kMultiple) - weights[0];
  const int64_t more_k = round_up(weights[1], kMultiple) - weights[1];
  if (more_n + more_k == 0 || weights[0] * weights[1] < kLeastWeights) return;
  const auto widened = [&](Value* x, int axis, int64_t more) {
    Shape after(x->rank());
    after[axis] = more;
    return r.pad(x, Shape(x->rank()), after, literal(0, x->dtype));
  };
  const int last = op.inputs[0]->rank() - 1;
  Shape shape = op.outputs[0]->shape;
  shape.back() += more_n;
  std::vector<Value*> inputs{widened(op.inputs[0], last, more_k),
                             widened(widened(op.inputs[1], 1, more_k), 0, more_n)};
  for (Value* operand : std::span(op.inputs).subspan(2)) {
    Value* vector = as_constant_vector(r, operand);
    inputs.push_back(vector != nullptr ? r.broadcast(widened(vector, 0, more_n), shape)
                                       : widened(operand, last, more_n));
  }
  r.replace(op, r.slice(r.add(op.attributes, inputs)[0], last, 0, weights[0]));
}

}  // namespace reprise
