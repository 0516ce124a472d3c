// Rules that have a map follow the layout of what it reads, so that a chain of convolutions,
// concatenations and arithmetic stays channels last throughout.
#include <algorithm>

#include "graphs/passes/inlining.h"
#include "graphs/passes/passes.h"
#include "ops/ir/shifted_read.h"
#include "ops/primitives/view/layout.h"

namespace reprise {
namespace {

bool has_epilogue(Value* value) {
  return epilogue_of(behind_views(value)->op->attributes) != nullptr;
}

/// The elementwise input whose layout a map should follow. Best is a result whose epilogue the map
/// could become, then any other of a GEMM or a norm, and then the first that is neither constant
/// nor broadcast.
Value* leading_input(const Op& map) {
  Value* leader = nullptr;
  int best = -1;
  for (const Formula::Term& term : map.as<Map>()->formula.terms) {
    if (term.fn != Fn::kInput) continue;
    Value* input = map.inputs[term.integer];
    const Layout layout = trace(input);
    const int merit = !has_epilogue(input) ? 0 : is_private(input) ? 2 : 1;
    if (layout.base->is_constant || layout.has_broadcast() || merit <= best) continue;
    leader = input;
    best = merit;
  }
  return leader;
}

/// The axis along which neighbours are neighbours in memory.
std::optional<int> innermost_axis(Value* value) {
  const Layout layout = trace(value);
  for (int axis = value->rank(); axis-- > 0;) {
    const Layout::Axis& runs = layout.axes[axis];
    if (!runs.empty() && (runs.back().stride == 1 || runs.back().stride == -1)) return axis;
  }
  return std::nullopt;
}

bool is_last(const Value* value, int axis) {
  return product(std::span(value->shape).subspan(axis + 1)) == 1;
}

/// The axis of the map that walks the innermost one of its largest table. A map over the taps of
/// windows has more axes than its table, and must keep the last for its reduction.
std::optional<int> innermost_axis_of_tables(const Graph& graph, const Op& map) {
  std::optional<int> found;
  int64_t largest = 0;
  for (const Expr& node : nodes_of(expr_of(map))) {
    Value* table = node.value();
    if (node.fn() != Fn::kLookup || table->is_constant || table->rank() != map.outputs[0]->rank() ||
        graph.typical(product(table->shape)) <= largest)
      continue;
    largest = graph.typical(product(table->shape));
    const std::optional<int> axis = innermost_axis(table);
    const auto index = axis ? as_shifted_index(node[*axis]) : std::nullopt;
    found = index ? std::optional(index->axis) : std::nullopt;
  }
  return found;
}

constexpr int kNoAxis = -1;

/// The axis of the value behind an input that a map's neighbouring threads walk, if they do.
int walked_axis(const Op& op, size_t slot) {
  const int last = op.outputs[0]->rank() - 1;
  if (op.as<Map>() == nullptr || last < 0 || !is_addressable(op.inputs[slot])) return kNoAxis;
  Value* input = op.inputs[slot];
  int walked = kNoAxis;
  for (const Expr& node : nodes_of(expr_of(op))) {
    if (node.value() != input) continue;
    const std::optional<ShiftedRead> read = as_shifted_read(node, last + 1);
    walked = node.fn() == Fn::kInput ? last : read ? read->axes[last] : kNoAxis;
  }
  const Layout layout = trace(input);
  if (walked == kNoAxis || layout.is_constant_along(walked)) return kNoAxis;
  const Shape strides = trace(layout.base).strides();
  const auto found = std::ranges::find(strides, layout.strides()[walked]);
  return found == strides.end() ? kNoAxis : static_cast<int>(found - strides.begin());
}

void store_innermost(Rewriter& r, const Op& map, int axis) {
  const int last = map.outputs[0]->rank() - 1;
  Value* turned = r.move_axis(map.outputs[0], axis, last);
  if (const std::optional<Expr> element = formula_behind(r, turned))
    r.replace(map, r.move_axis(r.map(turned->shape, *element), last, axis));
}

std::optional<View> inverse_of(const Op& op) {
  const View& view = *op.as<View>();
  View inverse{view.kind, op.inputs[0]->shape, view.axes};
  for (int axis = 0; axis < std::ssize(view.axes); ++axis) inverse.axes[view.axes[axis]] = axis;
  const bool invertible = view.kind == View::Kind::kTranspose || view.kind == View::Kind::kReshape;
  return invertible ? std::optional(inverse) : std::nullopt;
}

}  // namespace

void sink_views(Rewriter& r, const Op& op) {
  const auto* map = op.as<Map>();
  Value* leader = map != nullptr && is_elementwise(map->formula) ? leading_input(op) : nullptr;
  if (leader == nullptr) return;
  // A transpose is always worth passing, so that neighbouring convolutions stay channels last. A
  // reshape only leads somewhere if the map can then become an epilogue.
  const bool fusable = has_epilogue(leader) && is_private(leader);
  std::vector<Value*> inputs = op.inputs;
  std::vector<const View*> passed;
  for (; leader->from<View>() != nullptr; leader = leader->op->inputs[0]) {
    const std::optional<View> inverse = inverse_of(*leader->op);
    if (!inverse || (inverse->kind == View::Kind::kReshape && !fusable)) break;
    std::vector<Value*> moved;
    moved.reserve(inputs.size());
    for (Value* input : inputs)
      moved.push_back(input == leader ? leader->op->inputs[0] : r.view(*inverse, input));
    if (!std::ranges::all_of(moved, is_addressable)) break;
    inputs = moved;
    passed.push_back(leader->from<View>());
  }
  if (passed.empty()) return;
  // follow_layout would only turn it back.
  if (const auto axis = innermost_axis(leader); axis && !is_last(leader, *axis)) return;
  Value* result = r.map(leader->shape, to_expr(map->formula, inputs));
  for (size_t index = passed.size(); index-- > 0;) result = r.view(*passed[index], result);
  r.replace(op, result);
}

void follow_layout(Rewriter& r, const Op& op) {
  Value* result = op.outputs[0];
  if (op.as<Map>() == nullptr || result->is_constant || result->rank() < 2) return;
  Value* leader = leading_input(op);
  const auto axis =
      leader != nullptr ? innermost_axis(leader) : innermost_axis_of_tables(r.graph, op);
  if (!axis || is_last(result, *axis) || result->dim(*axis) == 1) return;
  store_innermost(r, op, *axis);
}

bool turn_for_readers(Graph& graph) {
  struct Wish {
    std::set<int> axes;
    int64_t elements = 0;
  };
  std::unordered_map<const Value*, Wish> wishes;
  for (Value* output : graph.outputs) wishes[behind_views(output)].axes.insert(kNoAxis);
  for (const Op* op : graph.live_ops()) {
    for (size_t slot = 0; op->as<View>() == nullptr && slot < op->inputs.size(); ++slot) {
      const Value* source = behind_views(op->inputs[slot]);
      if (source->from<Map>() == nullptr || source->is_constant) continue;
      wishes[source].axes.insert(walked_axis(*op, slot));
      wishes[source].elements += graph.typical(product(op->outputs[0]->shape));
    }
  }
  return Rewriter::sweep(graph, [&](Rewriter& r, const Op& op) {
    const Value* result = op.outputs[0];
    const auto wish = wishes.find(result);
    if (wish == wishes.end() || wish->second.axes.size() > 1) return;
    const int axis = *wish->second.axes.begin();
    if (axis != kNoAxis && !is_last(result, axis) &&
        wish->second.elements > graph.typical(product(result->shape)))
      store_innermost(r, op, axis);
  });
}

}  // namespace reprise
