#include "ops/ir/concatenations.h"

#include <algorithm>
#include <ranges>

#include "ops/ir/registry.h"
#include "ops/ir/shifted_read.h"

namespace reprise {

/// The entries [start, start + size) along the axis of a concatenation.
struct Concatenations::Part {
  Size start, size;
  Expr element;
  std::optional<Layout> source;  // if the element only copies, by the concatenation's axes

  /// Nothing unless the map chooses by the position along one axis. Neighbouring slices of one
  /// tensor, as a Split leaves them, make one part.
  static std::vector<Part> all_of(const Op& map, int& axis);
};

namespace {

/// The axis and the end, if `x` takes its first choice before that position.
std::optional<std::pair<int, Size>> as_choice(const Expr& x) {
  if (x.fn() != Fn::kSelect || x[0].fn() != Fn::kLess || x[0][0].fn() != Fn::kIndex)
    return std::nullopt;
  const std::optional<Size> end = as_size(x[0][1]);
  if (!end || end->hint() <= 0) return std::nullopt;
  return std::pair(static_cast<int>(x[0][0].token().integer), *end);
}

/// Where the elements come from, if `element` copies all of a table to exactly this block.
std::optional<Layout> copied_block(const Expr& element, const Shape& starts, const Shape& sizes) {
  const auto read = as_shifted_read(element, static_cast<int>(sizes.size()));
  if (!read || read->starts != starts || read->sizes != sizes) return std::nullopt;
  const Layout table = trace(read->table);
  Layout block{table.base, table.offset, {}};
  for (const int axis : read->axes)
    block.axes.push_back(axis < 0 ? Layout::Axis{} : table.axes[axis]);
  return block.is_strided() ? std::optional(block) : std::nullopt;
}

/// Lengthens `first` along `axis` by `next`, if that is where it goes on.
bool extend(Layout& first, const Layout& next, int axis) {
  if (first.base != next.base || first.axes[axis].empty() || first.strides() != next.strides())
    return false;
  Layout::Run& run = first.axes[axis][0];
  if (next.axes[axis].empty() || next.offset != first.offset + run.size * run.stride) return false;
  run.size += next.axes[axis][0].size;
  return true;
}

bool can_store(const Op& op, const Type& type, const Layout& layout) {
  const auto stores = registry().schema(op.attributes).stores;
  return stores != nullptr && layout.is_strided() &&
         stores(op, Operand{type, -1, layout.offset, layout.strides()});
}

/// The others may need all of a buffer, or find their operands' layouts for themselves.
bool reads_by_strides(const Op& op) {
  return op.as<Map>() != nullptr || op.as<Reduce>() != nullptr || op.as<Softmax>() != nullptr ||
         epilogue_of(op.attributes) != nullptr;
}

/// A map for the entries from `start` on along `axis`, of the formula `element`.
std::optional<Op> map_of_part(const Expr& element, const Shape& shape, int axis,
                              const Size& start) {
  const Expr moved = transform(element, [&](const Expr& node) {
    if (node.fn() == Fn::kIndex && node.token().integer == axis) return node + size_expr(start);
    const std::optional<ShiftedIndex> index = as_shifted_index(node);
    return index && index->shift == 0 ? position(index->axis) : node;
  });
  std::vector<Value*> inputs;
  Formula formula = to_formula(moved, inputs);
  if (formula.contains(Fn::kInput)) return std::nullopt;
  return Op{Map{shape, std::move(formula)}, std::move(inputs)};
}

}  // namespace

std::vector<Concatenations::Part> Concatenations::Part::all_of(const Op& map, int& axis) {
  const Shape& shape = map.as<Map>()->shape;
  Expr rest = to_expr(map.as<Map>()->formula, map.inputs);
  if (!as_choice(rest)) return {};
  axis = as_choice(rest)->first;
  std::vector<Part> parts;
  Shape starts(shape.size(), 0);
  Shape sizes = shape;
  for (bool is_last = false; !is_last; starts[axis] += sizes[axis]) {
    const auto choice = as_choice(rest);
    is_last = !choice || choice->first != axis;
    sizes[axis] = (is_last ? shape[axis] : choice->second) - starts[axis];
    const Expr element = is_last ? rest : rest[1];
    if (!is_last) rest = Expr(rest[2]);
    const std::optional<Layout> source = copied_block(element, starts, sizes);
    // Only a table's size is known to be positive in every request.
    if (sizes[axis].hint() <= 0 || (!source && !sizes[axis].is_constant())) return {};
    Part* last = parts.empty() ? nullptr : &parts.back();
    if (last != nullptr && source && last->source && extend(*last->source, *source, axis)) {
      last->element = select(position(axis) < size_expr(starts[axis]), last->element, element);
      last->size += sizes[axis];
    } else {
      parts.push_back({starts[axis], sizes[axis], element, source});
    }
  }
  return parts;
}

Concatenations::Concatenations(std::span<Value* const> outputs,
                               std::span<const Op* const> eligible) {
  for (const Op* op : eligible) {
    if (op->outputs.size() == 1 && !op->outputs[0]->is_constant) movable_.insert(op->outputs[0]);
  }
  for (Value* output : outputs) movable_.erase(behind_views(output));
  for (const Op* op : ops_behind(outputs)) {
    for (size_t slot = 0; op->as<View>() == nullptr && slot < op->inputs.size(); ++slot)
      reads_[behind_views(op->inputs[slot])].push_back({op, slot});
  }
  // The outer ones first, so that the parts of a part find their last place.
  for (const Op* op : std::views::reverse(eligible)) {
    const auto* map = op->as<Map>();
    if (map != nullptr && map->formula.terms.back().fn == Fn::kSelect &&
        !op->outputs[0]->is_constant)
      try_to_dissolve(*op);
  }
}

void Concatenations::try_to_dissolve(const Op& op) {
  Value* result = op.outputs[0];
  int axis = 0;
  const std::vector<Part> parts = Part::all_of(op, axis);
  std::unordered_map<const Value*, Layout> homes;
  Dissolved dissolved{};
  for (const Part& part : parts) {
    View slice{
        View::Kind::kSlice, result->shape, {}, Shape(result->rank(), 0), Dims(result->rank(), 1)};
    slice.shape[axis] = part.size;
    slice.starts[axis] = part.start;
    Layout block = layout_of(result);
    if (!block.compose(slice, result->shape)) return;
    const std::optional<Layout> home = home_for(part, block, op);
    if (home && homes.emplace(part.source->base, *home).second) continue;
    if (dissolved.rest) return;  // two launches would take the place of one
    dissolved = {map_of_part(part.element, slice.shape, axis, part.start), block};
    if (!dissolved.rest || !can_store(*dissolved.rest, {result->dtype, slice.shape}, block)) return;
  }
  if (homes.empty()) return;
  homes_.merge(homes);
  dissolved_.emplace(&op, std::move(dissolved));
}

/// The part's source as `block`, if its op can store it there and that costs no reader a copy.
std::optional<Layout> Concatenations::home_for(const Part& part, const Layout& block,
                                               const Op& whole) const {
  if (!part.source || !part.source->is_whole()) return std::nullopt;
  Value* value = part.source->base;
  Layout home = block;
  if (!movable_.contains(value) || homes_.contains(value) ||
      !home.compose({View::Kind::kReshape, value->shape}, {}) ||
      !can_store(*value->op, *value, home))
    return std::nullopt;
  const auto is_content = [&](const Read& read) {
    if (read.op == &whole) return true;
    if (!reads_by_strides(*read.op)) return false;
    Value* input = read.op->inputs[read.slot];
    const Layout moved = trace(input, home);
    return !is_addressable(input) || needs_copy(*read.op, read.slot) ||
           (moved.base == home.base && !needs_copy(*read.op, read.slot, moved));
  };
  return std::ranges::all_of(reads_.at(value), is_content) ? std::optional(home) : std::nullopt;
}

Layout Concatenations::layout_of(Value* value) const {
  const auto home = homes_.find(behind_views(value));
  return home == homes_.end() ? trace(value) : trace(value, home->second);
}

const Concatenations::Dissolved* Concatenations::dissolved(const Op& op) const {
  const auto found = dissolved_.find(&op);
  return found == dissolved_.end() ? nullptr : &found->second;
}

}  // namespace reprise
