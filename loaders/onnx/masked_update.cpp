#include "loaders/onnx/masked_update.h"

#include <algorithm>
#include <set>

#include "loaders/onnx/compose/elements.h"
#include "ops/primitives/view/layout.h"

namespace reprise {
namespace {

/// Each element's own coordinates, along one more axis.
Value* all_coordinates(Builder& b, Shape shape) {
  const int rank = static_cast<int>(shape.size());
  shape.emplace_back(rank);
  Expr coordinate = position(0);
  for (int axis = 1; axis < rank; ++axis)
    coordinate = select(equals(position(rank), integer_literal(axis)), position(axis), coordinate);
  return b.map(shape, coordinate);
}

}  // namespace

std::optional<int> end_of_masked_update(const OnnxGraph& graph, int first,
                                        const std::map<std::string, int>& last_readers) {
  std::set<std::string> derived;
  const auto is_derived = [&](const std::string& name) { return derived.contains(name); };
  int last = first;
  for (int index = first; index <= last; ++index) {
    const Node& node = graph.nodes[index];
    const std::string type = node.operator_name();
    if (type == "ScatterND" && is_derived(node.inputs.at(1)) && !is_derived(node.inputs[0]))
      continue;
    if (type != "NonZero" && std::ranges::none_of(node.inputs, is_derived) &&
        std::ranges::none_of(node.captures, is_derived))
      continue;
    for (const std::string& name : node.outputs) {
      const auto reader = last_readers.find(name);
      if (name.empty() || reader == last_readers.end()) continue;
      derived.insert(name);
      last = std::max(last, reader->second);
    }
    if (last >= std::ssize(graph.nodes)) return std::nullopt;
  }
  return last;
}

MaskedUpdate::Selection::Selection(Builder& b, Value* mask)
    : mask(mask), rows(b, mask), coordinates(rows.pick(all_coordinates(b, mask->shape))) {}

Value* MaskedUpdate::lower(const Import& in) {
  const std::string type = in.node.operator_name();
  if (type == "NonZero") {
    auto found = std::ranges::find(selections_, in.input(0), &Selection::mask);
    if (found == selections_.end()) found = selections_.emplace(found, in.b, in.input(0));
    return in.b.transpose(found->coordinates, {1, 0});
  }
  const bool gathers = type == "GatherND" && in.integer("batch_dims", 0) == 0;
  const bool scatters =
      type == "ScatterND" && in.attribute<std::string>("reduction", "none") == "none";
  Selection* selection = gathers || scatters ? selection_for(in) : nullptr;
  if (selection == nullptr) return nullptr;
  return gathers ? selection->rows.pick(in.input(0))
                 : selection->rows.put_back(in.input(0), in.input(2));
}

MaskedUpdate::Selection* MaskedUpdate::selection_for(const Import& in) {
  for (Selection& selection : selections_) {
    if (!same_elements(in.input(1), selection.coordinates)) continue;
    Shape leading = in.input(0)->shape;
    leading.resize(selection.rows.shape().size(), -1);
    if (in.guards.equal(leading, selection.rows.shape())) return &selection;
  }
  return nullptr;
}

void MaskedUpdate::finish(std::span<Value* const> live) const {
  for (const Selection& selection : selections_) selection.rows.require_independent(live);
}

}  // namespace reprise
