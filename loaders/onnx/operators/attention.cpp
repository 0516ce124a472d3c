// The standard's Attention operator.
#include <cmath>

#include "loaders/onnx/operator_table.h"

namespace reprise {
namespace {

/// [batch, length, heads × size] as [batch, heads, length, size].
Value* by_head(Import& in, size_t index, std::string_view count_name) {
  Value* x = in.input(index);
  if (x->rank() == 4) return x;
  expect(x->rank() == 3, "input {} must have rank 3 or 4, not {}", index, x->rank());
  const int64_t heads = in.integer(count_name);
  expect(heads > 0, "'{}' must be positive", count_name);
  return in.b.transpose(in.b.reshape(x, {x->dim(0), x->dim(1), heads, floor_div(x->dim(2), heads)}),
                        {0, 2, 1, 3});
}

Value* repeat_heads(Builder& b, Value* x, const Size& heads) {
  const Shape repeated{x->dim(0), x->dim(1), floor_div(heads, x->dim(1)), x->dim(2), x->dim(3)};
  return b.reshape(b.broadcast(b.unsqueeze(x, 2), repeated),
                   {x->dim(0), heads, x->dim(2), x->dim(3)});
}

/// The mask as a term of the scores. One that is too short hides the keys beyond it.
Value* additive_mask(Import& in, Value* mask, DType dtype, const Size& keys) {
  const int last = checked_axis(-1, mask->rank());
  if (mask->dtype == DType::kBool) mask = in.b.map(select(mask, literal(0, dtype), lowest(dtype)));
  mask = in.b.cast(mask, dtype);
  if (mask->dim(last) == 1 || !in.guards.less(mask->dim(last), keys)) return mask;
  Shape after(mask->rank());
  after[last] = keys - mask->dim(last);
  return in.b.pad(mask, Shape(mask->rank()), after, lowest(dtype));
}

// Written out as exporters would, so that one pass recognises both.
Results attention(Import& in) {
  require(in.optional_input(6) == nullptr && !in.wants_output(3), Status::kUnsupported,
          "nonpad_kv_seqlen and qk_matmul_output are not supported");
  for (const auto& [name, value] : in.node.attributes) {
    require(name.find("window") == std::string::npos, Status::kUnsupported,
            "the attribute '{}' is not supported", name);
  }
  Builder& b = in.b;
  Value* q = by_head(in, 0, "q_num_heads");
  Value* k = by_head(in, 1, "kv_num_heads");
  Value* v = by_head(in, 2, "kv_num_heads");
  const Size new_keys = k->dim(2);
  if (in.optional_input(4) != nullptr) {
    k = b.concat({in.input(4), k}, 2);
    v = b.concat({in.input(5), v}, 2);
  }
  const DType dtype = q->dtype;
  const double scale =
      in.real("scale", 1 / std::sqrt(static_cast<double>(in.guards.fix(q->dim(3)))));
  Value* products =
      b.matmul(b.map(Expr(q) * scale), b.transpose(repeat_heads(b, k, q->dim(1)), {0, 1, 3, 2}));
  Expr scores = products;
  if (const double cap = in.real("softcap", 0); cap > 0)
    scores = call(Fn::kTanh, {scores / cap}) * cap;
  if (Value* mask = in.optional_input(3))
    scores = scores + additive_mask(in, mask, dtype, k->dim(2));
  if (in.flag("is_causal"))
    scores =
        select(position(3) <= position(2) + size_expr(k->dim(2) - new_keys), scores, lowest(dtype));
  const Expr weights = b.softmax(b.map(products->shape, scores), 3);
  Value* y = b.matmul(b.map(select(call(Fn::kIsNan, {weights}), literal(0, dtype), weights)),
                      repeat_heads(b, v, q->dim(1)));
  if (in.input(0)->rank() == 3)
    y = b.reshape(b.transpose(y, {0, 2, 1, 3}), {y->dim(0), y->dim(2), y->dim(1) * y->dim(3)});
  return std::vector{y, k, v};
}

}  // namespace

OperatorTable attention_operators() { return {{"Attention", 23, 3, 7, attention}}; }

}  // namespace reprise
