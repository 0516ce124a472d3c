#include "loaders/onnx/compose/heads.h"

#include <cmath>

#include "loaders/onnx/compose/elements.h"

namespace reprise {

Value* repeat_heads(Import& in, Value* x, const Size& heads) {
  const Shape repeated{x->dim(0), x->dim(1), in.divided(heads, x->dim(1), "query heads"), x->dim(2),
                       x->dim(3)};
  return in.b.reshape(in.b.broadcast(in.b.unsqueeze(x, 2), repeated),
                      {x->dim(0), heads, x->dim(2), x->dim(3)});
}

Value* split_heads(Import& in, Value* x, int64_t heads) {
  expect(x->rank() == 3, "expected [batch, length, features], not {}", hints(x->shape));
  const Size size = in.divided(x->dim(2), heads, "features");
  return in.b.transpose(in.b.reshape(x, {x->dim(0), x->dim(1), heads, size}), {0, 2, 1, 3});
}

Value* merge_heads(Builder& b, Value* x) {
  return b.reshape(b.transpose(x, {0, 2, 1, 3}), {x->dim(0), x->dim(2), x->dim(1) * x->dim(3)});
}

AttentionForm scaled_form(const Import& in) {
  AttentionForm form;
  if (in.real("scale", 0) != 0) form.scale = in.real("scale");
  return form;
}

// Written out as exporters would, so that one pass recognises both.
Attended attend(Import& in, Value* q, Value* k, Value* v, const AttentionForm& form) {
  Builder& b = in.b;
  const DType dtype = q->dtype;
  expect(is_float(dtype), "the queries must be floats, not {}", dtype);
  const double scale =
      form.scale.value_or(1 / std::sqrt(static_cast<double>(in.guards.fix(q->dim(3)))));
  Attended stages{};
  stages.scores =
      b.matmul(b.map(Expr(q) * scale), b.transpose(repeat_heads(in, k, q->dim(1)), {0, 1, 3, 2}));
  const Shape& shape = stages.scores->shape;
  stages.capped = stages.scores;
  if (form.softcap > 0)
    stages.capped = b.map(of(Fn::kTanh, Expr(stages.scores) / form.softcap) * form.softcap);
  stages.masked = b.map(shape, form.mask(stages.capped));
  Value* scores = b.cast(stages.masked, form.softmax_dtype.value_or(dtype));
  if (form.sinks != nullptr) {
    const Expr sink = cast(along_axis(b, form.sinks, 1, 4), scores->dtype);
    scores = b.concat({scores, b.map({shape[0], shape[1], shape[2], 1}, sink)}, 3);
  }
  Value* weights = b.add(Softmax{.zero_masked_rows = true}, {scores})[0];
  if (form.sinks != nullptr) weights = b.slice(weights, 3, 0, shape[3]);
  stages.weights = b.cast(form.reweigh ? form.reweigh(weights) : weights, dtype);
  stages.result = b.matmul(stages.weights, b.cast(repeat_heads(in, v, q->dim(1)), dtype));
  return stages;
}

Expr only_visible(const Expr& visible, const Expr& scores) {
  return select(visible, scores, lowest(scores.dtype()));
}

Expr causal(const Expr& offset) { return position(3) <= position(2) + offset; }

Expr visible_keys(Import& in, size_t index, const Value* q, const Value* k) {
  Builder& b = in.b;
  Value* mask = in.input(index);
  const Size batch = q->dim(0);
  if (mask->rank() == 2) return 0.0 < Expr(b.unsqueeze(b.unsqueeze(mask, 1), 1));
  if (mask->rank() == 3)
    return 0.0 < Expr(b.unsqueeze(in.input_of_shape(index, {batch, q->dim(2), k->dim(2)}), 1));
  const bool has_starts = mask->rank() == 1 && in.guards.equal(mask->dim(0), batch * 2);
  require(has_starts || in.guards.equal(mask->shape, {batch}), Status::kUnsupported,
          "a mask of the shape {} is not supported", hints(mask->shape));
  const auto bound = [&](const Size& first) {
    return cast(along_axis(b, b.slice(mask, 0, first, batch), 0, 4), DType::kInt64);
  };
  const Expr before_end = position(3) < bound(0);
  return has_starts ? before_end & (bound(batch) <= position(3)) : before_end;
}

Value* rotate(Import& in, Value* x, Value* cos, Value* sin, bool interleaved) {
  const int64_t pairs = in.guards.fix(cos->dim(2));
  const int64_t size = in.guards.fix(x->dim(3));
  expect(pairs > 0 && 2 * pairs <= size, "a head of size {} has no room for {} pairs", size, pairs);
  const Expr column = position(3);
  const Expr half = integer_literal(pairs);
  const Expr is_first = interleaved ? equals(column % 2.0, 0.0) : column < half;
  const Expr step = interleaved ? integer_literal(1) : half;
  const Expr pair = interleaved ? column / 2.0 : select(is_first, column, column - half);
  const auto factor = [&](Value* table) {
    table = in.b.broadcast(table, {x->dim(0), x->dim(2), pairs});
    return cast(lookup(table, {position(0), position(2), pair}), x->dtype);
  };
  std::vector<Expr> at = positions(4);
  at[3] = select(is_first, column + step, column - step);
  const Expr partner = lookup(x, at);
  const Expr turned = Expr(x) * factor(cos) + select(is_first, -partner, partner) * factor(sin);
  return in.b.map(x->shape, 2 * pairs == size ? turned : select(column < half * 2.0, turned, x));
}

Value* rows_at(Builder& b, Value* table, Value* ids) {
  expect(table->rank() == 2 && ids->rank() == 2,
         "a table and its indices must have rank 2, not {} and {}", table->rank(), ids->rank());
  const Expr row = checked_offset(b.unsqueeze(ids, 2), table->dim(0));
  return b.map({ids->dim(0), ids->dim(1), table->dim(1)}, lookup(table, {row, position(2)}));
}

}  // namespace reprise
