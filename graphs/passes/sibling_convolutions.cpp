#include <algorithm>

#include "graphs/passes/inlining.h"
#include "graphs/passes/passes.h"
#include "ops/primitives/view/layout.h"
#include "runtime/support/text.h"

namespace reprise {
namespace {

using Siblings = std::vector<const Op*>;

Size channels_of(const Op* conv) { return conv->outputs[0]->dim(-1); }

/// Whether its weights are constant, and its epilogue reads only a number for each channel.
bool can_merge(Builder& b, const Op& op) {
  const auto* conv = op.as<Conv>();
  const auto is_by_channel = [&](Value* x) {
    return x->dtype == op.outputs[0]->dtype && as_constant_vector(b, x) != nullptr;
  };
  return conv != nullptr && conv->groups == 1 && op.inputs[1]->is_constant &&
         !op.outputs[0]->is_constant && is_float(op.outputs[0]->dtype) &&
         !conv->epilogue.checks_range() &&
         std::ranges::all_of(std::span(op.inputs).subspan(2), is_by_channel);
}

/// Whether `reader` takes some channels of a wider result as readily as all of its own.
bool reads_channels_in_place(const Op& reader, const Value* source) {
  return reader.as<Map>() != nullptr || reader.as<View>() != nullptr ||
         (reader.as<Gemm>() != nullptr && source->rank() > 0 && source->dim(-1).is_multiple_of(8));
}

/// Each sibling's epilogue in its own channels of a result of `shape`.
Expr merged_epilogue(Builder& b, const Siblings& siblings, const Shape& shape) {
  const DType dtype = siblings[0]->outputs[0]->dtype;
  const auto by_channel = [&](const std::function<Value*(const Op&)>& part_of) {
    std::vector<Value*> parts;
    for (const Op* sibling : siblings) {
      Value* part = part_of(*sibling);
      parts.push_back(part != nullptr ? part : b.fill({channels_of(sibling)}, literal(0, dtype)));
    }
    return b.broadcast(b.concat(parts, 0), shape);
  };
  std::vector<Value*> operands(2);
  std::optional<Expr> merged;
  for (const Op* sibling : siblings) {
    for (size_t slot = operands.size(); slot < sibling->inputs.size(); ++slot) {
      operands.push_back(by_channel([&](const Op& op) {
        return slot < op.inputs.size() ? as_constant_vector(b, op.inputs[slot]) : nullptr;
      }));
    }
    const Expr own = to_expr(sibling->as<Conv>()->epilogue, operands);
    if (!merged || same_tree(own, *merged)) {
      merged = own;
      continue;
    }
    const Expr is_own = by_channel([&](const Op& op) {
      return &op == sibling ? b.fill({channels_of(sibling)}, literal(1, dtype)) : nullptr;
    });
    merged = select(0.0 < is_own, own, *merged);
  }
  return merged.value();
}

void merge(Rewriter& r, const Siblings& siblings) {
  const Op& first = *siblings[0];
  Shape shape = first.outputs[0]->shape;
  std::vector<Value*> filters;
  std::vector<int> all_nodes;
  for (const Op* sibling : siblings) {
    filters.push_back(sibling->inputs[1]);
    all_nodes.insert(all_nodes.end(), sibling->nodes.begin(), sibling->nodes.end());
  }
  Value* weights = r.concat(filters, 0);
  shape.back() = weights->dim(0);
  const Expr epilogue = merged_epilogue(r, siblings, shape);
  if (!is_modest(epilogue)) return;
  r.nodes = std::move(all_nodes);
  Value* all = with_epilogue(r, first, epilogue, {first.inputs[0], weights})[0];
  Size start;
  for (const Op* sibling : siblings) {
    r.nodes = sibling->nodes;
    r.replace(*sibling, r.slice(all, all->rank() - 1, start, channels_of(sibling)));
    start += channels_of(sibling);
  }
}

}  // namespace

bool merge_sibling_convolutions(Graph& graph) {
  const std::vector<Op*> ops = graph.live_ops();
  std::unordered_set<const Value*> wanted_dense;
  for (Value* output : graph.outputs) wanted_dense.insert(behind_views(output));
  for (const Op* op : ops) {
    for (Value* input : op->inputs) {
      const Value* source = behind_views(input);
      if (source->from<Conv>() != nullptr && !reads_channels_in_place(*op, source))
        wanted_dense.insert(source);
    }
  }
  Builder b(graph);
  std::map<std::string, Siblings> families;
  std::unordered_map<const Op*, const Siblings*> by_first;
  for (const Op* op : ops) {
    if (wanted_dense.contains(op->outputs[0]) || !can_merge(b, *op)) continue;
    Conv geometry = *op->as<Conv>();
    geometry.epilogue = Formula::of_core(op->outputs[0]->dtype);
    const Shape& filters = op->inputs[1]->shape;
    Siblings& family =
        families[text("{} {} {} {}", op->inputs[0]->id, Attributes(geometry), op->outputs[0]->dtype,
                      Shape(filters.begin() + 1, filters.end()))];
    family.push_back(op);
    if (family.size() > 1) by_first[family[0]] = &family;
  }
  return !by_first.empty() && Rewriter::sweep(graph, [&](Rewriter& r, const Op& op) {
    if (const auto found = by_first.find(&op); found != by_first.end()) merge(r, *found->second);
  });
}

}  // namespace reprise
