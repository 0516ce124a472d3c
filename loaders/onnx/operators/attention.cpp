// The standard's attention operators.
#include "loaders/onnx/compose/elements.h"
#include "loaders/onnx/compose/heads.h"
#include "loaders/onnx/operator_table.h"

namespace reprise {
namespace {

Value* by_head(Import& in, size_t index, std::string_view count_name) {
  Value* x = in.input(index);
  return x->rank() == 4 ? x : split_heads(in, x, in.positive(count_name));
}

/// The mask as a term of the scores. One that is too short hides the keys beyond it.
Value* additive_mask(Import& in, Value* mask, DType dtype, const Size& keys) {
  if (mask->dtype == DType::kBool) mask = in.b.map(select(mask, literal(0, dtype), lowest(dtype)));
  mask = in.b.cast(mask, dtype);
  if (mask->rank() == 0 || mask->dim(-1) == 1 || !in.guards.less(mask->dim(-1), keys)) return mask;
  Shape after(mask->rank());
  after.back() = keys - mask->dim(-1);
  return in.b.pad(mask, Shape(mask->rank()), after, lowest(dtype));
}

void check_attention(const NodeReader& in) {
  in.refuse_attributes_except({"is_causal", "kv_num_heads", "q_num_heads", "qk_matmul_output_mode",
                               "scale", "softcap", "softmax_precision"});
  expect(in.has_input(4) == in.has_input(5), "past_key and past_value must be given together");
  const int64_t stage = in.integer("qk_matmul_output_mode", 0);
  expect(stage >= 0 && stage <= 3, "'qk_matmul_output_mode' must be from 0 to 3, not {}", stage);
  in.dtype("softmax_precision");
}

Results attention(Import& in) {
  Value* q = by_head(in, 0, "q_num_heads");
  Value* k = by_head(in, 1, "kv_num_heads");
  Value* v = by_head(in, 2, "kv_num_heads");
  Size past;
  if (in.has_input(4)) {
    past = in.input_of_rank(4, 4)->dim(2);
    k = in.b.concat({in.input(4), k}, 2);
    v = in.b.concat({in.input_of_rank(5, 4), v}, 2);
  }
  AttentionForm form{.softcap = in.real("softcap", 0),
                     .softmax_dtype = in.dtype("softmax_precision")};
  if (in.has("scale")) form.scale = in.real("scale");
  form.mask = [&](Expr scores) {
    if (in.has_input(3)) scores = scores + additive_mask(in, in.input(3), q->dtype, k->dim(2));
    Expr earlier_keys = size_expr(past);
    if (in.has_input(6)) {
      const Expr length = along_axis(in.b, in.input_of_shape(6, {q->dim(0)}), 0, 4);
      scores = only_visible(position(3) < length, scores);
      // The queries are the last valid keys of the KV cache, by the standard's erratum to opset 24.
      if (!in.has_input(4)) earlier_keys = length - size_expr(q->dim(2));
    }
    return in.flag("is_causal") ? only_visible(causal(earlier_keys), scores) : scores;
  };
  const Attended a = attend(in, q, k, v, form);
  const std::vector stages{a.scores, a.capped, a.masked, a.weights};
  return std::vector{in.input(0)->rank() == 3 ? merge_heads(in.b, a.result) : a.result, k, v,
                     stages[in.integer("qk_matmul_output_mode", 0)]};
}

Results flex_attention(Import& in) {
  const DType wide = in.dtype("softmax_precision").value_or(arithmetic_dtype(in[0].dtype()));
  const auto modified = [&](std::string_view name, Value* x) {
    if (!in.has(name)) return x;
    const std::vector<Value*> results = in.lower_subgraph(*in.attribute<Subgraph>(name), {x});
    expect(results.size() == 1 && results[0]->dtype == wide &&
               in.guards.equal(results[0]->shape, x->shape),
           "'{}' must give one tensor like its input", name);
    return results[0];
  };
  AttentionForm form{.softmax_dtype = wide};
  if (in.has("scale")) form.scale = in.real("scale");
  form.mask = [&](const Expr& scores) {
    return modified("score_mod", in.b.map(cast(scores, wide)));
  };
  form.reweigh = [&](Value* weights) { return modified("prob_mod", weights); };
  return attend(in, in.input_of_rank(0, 4), in.input_of_rank(1, 4), in.input_of_rank(2, 4), form)
      .result;
}

Results rotary_embedding(Import& in) {
  Value* x = by_head(in, 0, "num_heads");
  const int64_t stated = in.integer("rotary_embedding_dim", 0);
  const Size pairs = in.divided(stated == 0 ? x->dim(3) : stated, 2, "rotated features");
  const auto table = [&](size_t index) {
    Value* rows =
        in.has_input(3) ? rows_at(in.b, in.input(index), in.input(3)) : in.input_of_rank(index, 3);
    expect(in.guards.equal(rows->dim(2), pairs), "input {} has {} columns, but there are {} pairs",
           index, rows->dim(2).hint(), pairs.hint());
    return rows;
  };
  Value* y = rotate(in, x, table(1), table(2), in.flag("interleaved"));
  return in.input(0)->rank() == 3 ? merge_heads(in.b, y) : y;
}

}  // namespace

OperatorTable attention_operators() {
  return {
      {"Attention", 23, 3, 7, attention, check_attention},
      {"RotaryEmbedding", 23, 3, 4, rotary_embedding},
      {"ai.onnx.preview.FlexAttention", 1, 3, 3, flex_attention},
  };
}

}  // namespace reprise
