#include "loaders/onnx/compose/masked_rows.h"

#include <algorithm>

#include "loaders/onnx/compose/elements.h"
#include "runtime/support/error.h"

namespace reprise {
namespace {

constexpr int kFirstCountSymbol = 1 << 24;  // beyond any that a request has

void need(bool condition) {
  require(condition, Status::kUnsupported, "the picked rows are not treated one by one");
}

}  // namespace

MaskedRows::MaskedRows(Builder& b, Value* mask)
    : b_(b),
      mask_(b.cast(mask, DType::kBool)),
      first_id_(stand_in(b, {DType::kBool, {}})->id),
      symbol_(kFirstCountSymbol + first_id_) {
  need(mask->rank() > 0 && product(mask->shape) != 0);
}

/// The shape of `whole`, with one axis of rows for those of the mask.
Shape MaskedRows::with_rows(const Value* whole, const Size& rows) const {
  Shape result{rows};
  result.insert(result.end(), whole->shape.begin() + mask_->rank(), whole->shape.end());
  return result;
}

Value* MaskedRows::stand_in(Builder& b, const Type& type) {
  constexpr int kNoPort = -1;
  return b.input(kNoPort, type.dtype, type.shape);
}

Value* MaskedRows::pick(Value* all) {
  Value* picked = stand_in(b_, {all->dtype, with_rows(all, count())});
  all_rows_[picked] = b_.reshape(all, with_rows(all, product(shape())));
  return picked;
}

Value* MaskedRows::for_all(Value* rows, const Rebuild& rebuild) {
  const auto is_known = [&](const Value* v) { return all_rows_.contains(v); };
  const std::vector<int> own_nodes = b_.nodes;
  for (const Op* op : ops_behind({&rows, 1}, [&](auto* v) { return is_older(v) || is_known(v); })) {
    b_.nodes = op->nodes;
    if (uses_count(*op) || std::ranges::any_of(op->inputs, is_known))
      all_rows_[op->outputs[0]] = for_all_rows(*op, rebuild);
  }
  b_.nodes = own_nodes;
  need(is_known(rows));
  return all_rows_[rows];
}

Value* MaskedRows::put_back(Value* data, Value* rows) {
  // Beyond this, to skip rows may save more than the wait for their count costs.
  constexpr int64_t kMostElements = 1 << 24;
  need(rows->dtype == data->dtype && b_.guards.equal(rows->shape, with_rows(data, count())));
  Value* all = for_all(rows, [&](const Op& op, const std::vector<Value*>& /*inputs*/) -> Value* {
    Shape whole = op.outputs[0]->shape;
    whole[row_axis(op.outputs[0])] = product(shape());
    need(!b_.guards.less(kMostElements, product(whole)));
    return nullptr;
  });
  Shape spread = shape();
  spread.resize(data->rank(), 1);
  return b_.map(data->shape, select(b_.reshape(mask_, spread), b_.reshape(all, data->shape), data));
}

void MaskedRows::require_independent(std::span<Value* const> values) const {
  need(b_.guards.hold_for_any(count()));
  for (const Op* op : ops_behind(values, [&](const Value* v) { return is_older(v); }))
    need(!uses_count(*op));
}

bool MaskedRows::uses_count(const Op& op) const {
  Attributes attributes = op.attributes;
  bool found = false;
  for_each_size(attributes, [&](const Size& size) { found |= mentions(size, symbol_); });
  return found;
}

int MaskedRows::row_axis(const Value* value) const {
  const auto counts = [&](const Size& size) { return mentions(size, symbol_); };
  const auto found = std::ranges::find(value->shape, count());
  need(found != value->shape.end() && std::ranges::count_if(value->shape, counts) == 1);
  return static_cast<int>(found - value->shape.begin());
}

Value* MaskedRows::for_all_rows(const Op& op, const Rebuild& rebuild) {
  const int axis = row_axis(op.outputs[0]);
  Shape shape = op.outputs[0]->shape;
  shape[axis] = product(mask_->shape);
  std::vector<Value*> inputs = op.inputs;
  for (Value*& input : inputs) input = all_rows_.contains(input) ? all_rows_[input] : input;

  if (Value* rebuilt = rebuild(op, inputs)) return rebuilt;
  if (const auto* view = op.as<View>()) {
    check_view(op, axis);
    return b_.view({view->kind, shape, view->axes, view->starts, view->steps}, inputs[0]);
  }
  if (const auto* map = op.as<Map>()) {
    check_map(op, axis);
    return b_.map(shape,
                  without_faults(to_expr(map->formula, inputs), axis, op.outputs[0]->rank()));
  }
  // GEMMs, convolutions and sorts are left out, since they cost too much to run for nothing.
  need(op.outputs.size() == 1 && inputs.size() == 1 && axis < inputs[0]->rank() - 1);
  Attributes attributes = op.attributes;
  if (auto* norm = std::get_if<Norm>(&attributes)) {
    norm->shape = shape;
  } else {
    need(op.as<Reduce>() != nullptr || op.as<Softmax>() != nullptr || op.as<Scan>() != nullptr);
  }
  need(all_rows_.contains(op.inputs[0]) && row_axis(op.inputs[0]) == axis);
  return b_.add(std::move(attributes), std::move(inputs))[0];
}

void MaskedRows::check_view(const Op& op, int axis) const {
  const View& view = *op.as<View>();
  const Value* x = op.inputs[0];
  if (!all_rows_.contains(x)) return need(view.kind == View::Kind::kBroadcast);
  if (view.kind == View::Kind::kReshape) {
    need(product(std::span(x->shape).first(row_axis(x))) ==
         product(std::span(view.shape).first(axis)));
  } else if (view.kind == View::Kind::kSlice) {
    need(row_axis(x) == axis && view.starts[axis] == 0 && view.steps[axis] == 1);
    for (const Size& start : view.starts) need(!mentions(start, symbol_));
  }
}

/// A row's position may serve only to read the same row of a table, and must serve for that.
void MaskedRows::check_map(const Op& op, int axis) const {
  const std::vector<Formula::Term>& terms = op.as<Map>()->formula.terms;
  const auto is_row = [&](const Token& term) {
    return term.fn == Fn::kIndex && term.integer == axis;
  };
  need(!is_row(terms.back()));
  for (const Formula::Term& term : terms) {
    need(!mentions(term.size, symbol_));
    const bool reads_rows = term.fn == Fn::kLookup && all_rows_.contains(op.inputs[term.integer]);
    const int rows = reads_rows ? row_axis(op.inputs[term.integer]) : -1;
    for (int slot = 0; slot < std::ssize(term.arguments); ++slot)
      need(is_row(terms[term.arguments[slot]]) == (slot == rows));
  }
}

Expr MaskedRows::without_faults(const Expr& element, int axis, int rank) {
  const Expr is_picked = along_axis(b_, mask_, axis, rank);
  return transform(element, [&](const Expr& node) {
    if (node.fn() != Fn::kCheckedIndex && node.fn() != Fn::kCheckedDivisor) return node;
    const bool is_index = node.fn() == Fn::kCheckedIndex;
    need(!is_index || node[1].as_literal() != 0);
    std::vector<Expr> arguments = node.arguments();
    arguments[0] = select(is_picked, node[0], literal(is_index ? 0 : 1, node[0].dtype()));
    return Expr(node.token(), arguments);
  });
}

}  // namespace reprise
