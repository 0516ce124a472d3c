// Rules that merge maps with each other.
#include <algorithm>

#include "graphs/passes/inlining.h"
#include "graphs/passes/passes.h"
#include "ops/ir/program.h"
#include "ops/primitives/view/layout.h"

namespace reprise {
namespace {

bool is_generator(const Op& /*reader*/, Value* input, bool /*is_table*/) {
  constexpr size_t kMostTerms = 32;
  const Op& source = *behind_views(input)->op;
  return source.inputs.empty() && source.as<Map>()->formula.terms.size() <= kMostTerms;
}

/// Repeating such a map costs its reader about as much as loading its result would.
bool only_gathers(const Formula& formula) {
  constexpr size_t kMostTerms = 16;
  return formula.terms.size() <= kMostTerms &&
         std::ranges::all_of(formula.terms, [](const Token& term) {
           return info(term.fn).arity <= 0 || term.fn == Fn::kCheckedIndex;
         });
}

bool saves_work(const Op& reader, Value* input, bool is_table) {
  if (is_generator(reader, input, is_table)) return true;
  const Value* source = behind_views(input);
  if (source->is_constant && !reader.outputs[0]->is_constant) return false;  // it will be folded
  if (!is_private(input)) return false;
  if (trace(input).has_broadcast() && !only_gathers(source->from<Map>()->formula)) return false;
  if (!is_table) return true;
  // A table's element may be wanted many times, or never.
  constexpr size_t kMostTerms = 8;
  const auto reads =
      std::ranges::count_if(reader.as<Map>()->formula.terms, [&](const Formula::Term& term) {
        return term.fn == Fn::kLookup && reader.inputs[term.integer] == input;
      });
  return reads == 1 && source->from<Map>()->formula.terms.size() <= kMostTerms;
}

/// So it is once two of its inputs have been found equal, and that then looks like two readers.
bool reads_an_input_twice(const Op& op) {
  if (op.as<Map>() == nullptr) return false;
  std::set<std::pair<Fn, const Value*>> reads;
  for (const Token& term : op.as<Map>()->formula.terms) {
    if (term.fn == Fn::kInput || term.fn == Fn::kLookup)
      reads.emplace(term.fn, op.inputs[term.integer]);
  }
  return reads.size() < op.inputs.size();
}

/// `value`, dense, straight from the map that it is a view of; or null.
Value* written_dense(Builder& b, Value* value) {
  if (value->from<View>() == nullptr || !is_private(value->op->inputs[0]) ||
      product(value->shape) == 0)
    return nullptr;
  const Layout layout = trace(value);
  if (layout.is_whole() || layout.has_broadcast()) return nullptr;
  const std::optional<Expr> element = formula_behind(b, value);
  b.nodes = behind_views(value)->op->nodes;
  return element ? b.materialise(value->shape, *element) : nullptr;
}

/// Rows that repeat each other have their running sums made once.
void narrow_scan(Rewriter& r, const Op& op) {
  Value* x = op.inputs[0];
  const Layout layout = trace(x);
  for (int axis = 0; axis + 1 < x->rank(); ++axis) {
    if (layout.is_constant_along(axis)) x = r.slice(x, axis, 0, 1);
  }
  if (x != op.inputs[0])
    r.replace(op, r.broadcast(r.add(op.attributes, {x})[0], op.outputs[0]->shape));
}

}  // namespace

void inline_generators(Rewriter& r, const Op& op) { inline_inputs(r, op, is_generator); }
void fuse_tables(Rewriter& r, const Op& op) { inline_inputs(r, op, saves_work); }

void fuse_maps(Rewriter& r, const Op& op) {
  if (reads_an_input_twice(op)) return r.replace(op, r.map(op.outputs[0]->shape, expr_of(op)));
  inline_inputs(r, op, [](const Op& reader, Value* input, bool is_table) {
    return is_table ? is_generator(reader, input, true) : saves_work(reader, input, false);
  });
}

void narrow_map(Rewriter& r, const Op& op) {
  if (op.as<Scan>() != nullptr) return narrow_scan(r, op);
  const auto* map = op.as<Map>();
  if (map == nullptr) return;
  Shape shape = map->shape;
  std::vector<int> flat;
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    if (shape[axis] != 1 && !map->formula.uses_axis(axis)) flat.push_back(axis);
  }
  for (const Formula::Term& term : map->formula.terms) {
    if (term.fn != Fn::kInput || flat.empty()) continue;
    const Layout layout = trace(op.inputs[term.integer]);
    std::erase_if(flat, [&](int axis) { return !layout.is_constant_along(axis); });
  }
  if (flat.empty()) return;
  for (const int axis : flat) shape[axis] = 1;
  const Expr element = transform(expr_of(op), [&](const Expr& node) -> Expr {
    if (node.fn() != Fn::kInput) return node;
    Value* input = node.value();
    for (const int axis : flat) input = r.slice(input, axis, 0, 1);
    return input;
  });
  r.replace(op, r.broadcast(r.map(shape, element), map->shape));
}

bool fuse_copies(Graph& graph) {
  std::set<const Value*> copied(graph.outputs.begin(), graph.outputs.end());
  for (const Op* op : graph.live_ops()) {
    for (size_t slot = 0; op->as<View>() == nullptr && slot < op->inputs.size(); ++slot) {
      if (needs_copy(*op, slot)) copied.insert(op->inputs[slot]);
    }
  }
  return Rewriter::sweep(graph, [&](Rewriter& r, const Op& op) {
    if (!copied.contains(op.outputs[0])) return;
    if (Value* dense = written_dense(r, op.outputs[0])) r.replace(op, dense);
  });
}

}  // namespace reprise
