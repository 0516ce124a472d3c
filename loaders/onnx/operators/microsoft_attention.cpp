// ONNX Runtime's attention operators.
#include <algorithm>

#include "loaders/onnx/compose/elements.h"
#include "loaders/onnx/compose/heads.h"
#include "loaders/onnx/compose/quantisation.h"
#include "loaders/onnx/operator_table.h"

namespace reprise {
namespace {

/// What Attention and MultiHeadAttention do once they have their heads.
Value* masked_attention(Import& in, Value* q, Value* k, Value* v, size_t mask_index) {
  constexpr size_t kBiasIndex = 5;  // QAttention has its mask there, and no bias
  AttentionForm form = scaled_form(in);
  form.mask = [&](Expr scores) {
    if (mask_index != kBiasIndex && in.has_input(kBiasIndex))
      scores = scores + in.input_of_rank(kBiasIndex, 4);
    if (in.has_input(mask_index)) {
      const Expr penalty = literal(in.real("mask_filter_value", -10000), q->dtype);
      scores = scores + where(!visible_keys(in, mask_index, q, k), penalty);
    }
    const Expr earlier_keys = size_expr(k->dim(2) - q->dim(2));
    return in.flag("unidirectional") ? only_visible(causal(earlier_keys), scores) : scores;
  };
  return merge_heads(in.b, attend(in, q, k, v, form).result);
}

void check_attention(const NodeReader& in) {
  in.refuse_attributes_except({"do_rotary", "mask_filter_value", "num_heads",
                               "past_present_share_buffer", "qkv_hidden_sizes",
                               "rotary_embedding_dim", "scale", "unidirectional"});
  in.refuse_flag("past_present_share_buffer");
}

/// GPT-NeoX's RoPE, with the base 10,000, for positions from `first` on.
Value* rotated_from(Import& in, Value* x, const Size& first) {
  if (!in.flag("do_rotary")) return x;
  const int64_t stated = in.integer("rotary_embedding_dim", 0);
  const int64_t width =
      stated != 0 ? in.positive("rotary_embedding_dim") : in.guards.fix(x->dim(3));
  expect(width % 2 == 0, "a rotary embedding cannot have the odd size {}", width);
  const Expr exponent = cast(position(2), DType::kFloat64) * -2.0 / static_cast<double>(width);
  const Expr angle = cast(position(1) + size_expr(first), DType::kFloat64) *
                     call(Fn::kPow, {literal(1e4, DType::kFloat64), exponent});
  const auto table = [&](Fn fn) {
    return in.b.map({1, x->dim(2), width / 2}, cast(of(fn, angle), DType::kFloat32));
  };
  return rotate(in, x, table(Fn::kCos), table(Fn::kSin), false);
}

/// What Attention and QAttention do once they have projected their input.
Results self_attention(Import& in, Value* packed, size_t mask_index, size_t past_index) {
  Builder& b = in.b;
  const Size width = in.guards.fix(in.input_of_rank(1, 2)->dim(1));
  if (in.has_input(2)) packed = b.map(Expr(packed) + in.input_of_shape(2, {width}));
  Shape widths = to_shape(in.attribute<Dims>("qkv_hidden_sizes", Dims{}));
  if (widths.empty()) widths.assign(3, in.divided(width, 3, "columns"));
  expect(widths.size() == 3 && widths[0] == widths[1] && widths[0] * 2 + widths[2] == width,
         "'qkv_hidden_sizes' is {}, but the weights have {} columns", hints(widths), width.hint());
  const auto part = [&](int index) {
    return split_heads(in, b.slice(packed, 2, widths[0] * index, widths[index]),
                       in.positive("num_heads"));
  };
  const Size past = in.has_input(past_index) ? in.input_of_rank(past_index, 5)->dim(3) : 0;
  Value* k = rotated_from(in, part(1), past);
  Value* v = part(2);
  if (in.has_input(past_index)) {
    Value* both = in.input_of_shape(past_index, {2, k->dim(0), k->dim(1), past, k->dim(3)});
    k = b.concat({b.squeeze(b.slice(both, 0, 0, 1), 0), k}, 2);
    v = b.concat({b.squeeze(b.slice(both, 0, 1, 1), 0), v}, 2);
  }
  Value* y = masked_attention(in, rotated_from(in, part(0), past), k, v, mask_index);
  if (!in.wants_output(1)) return y;
  return std::vector{y, b.concat({b.unsqueeze(k, 0), b.unsqueeze(v, 0)}, 0)};
}

Results attention(Import& in) {
  return self_attention(in, in.b.matmul(in.input_of_rank(0, 3), in.input_of_rank(1, 2)), 3, 4);
}

Results quantised_attention(Import& in) {
  Value* sums = integer_product(in.b, in.input_of_rank(0, 3), in.optional_input(6),
                                in.input_of_rank(1, 2), in.optional_input(7));
  const Expr scale = cast(in.scalar(3), DType::kFloat32) * cast(in[4], DType::kFloat32);
  const Expr packed = cast(cast(sums, DType::kFloat32) * scale, in.float_input(2)->dtype);
  return self_attention(in, in.b.map(sums->shape, packed), 5, 8);
}

void check_multi_head_attention(const NodeReader& in) {
  in.refuse_attributes_except({"mask_filter_value", "num_heads", "scale", "unidirectional"});
  in.refuse_input(8, "past_sequence_length");
  in.refuse_input(9, "cache_indirection");
  in.refuse_output(3, "qk");
}

/// The queries, keys or values. One input may pack them, as [batch, length, heads, 3 or 2, size].
Value* unpacked(Import& in, int index) {
  const int source = !in.has_input(1) ? 0 : !in.has_input(2) ? std::min(index, 1) : index;
  if (in.has_input(source + 1) || source == 2) return in.input(source);
  Value* all = in.input_of_rank(source, 5);
  require(in.guards.equal(all->dim(3), 3 - source), Status::kBadRequest,
          "input {} must pack {} tensors, not {}", source, 3 - source, all->dim(3).hint());
  return in.b.reshape(in.b.slice(all, 3, index - source, 1),
                      {all->dim(0), all->dim(1), all->dim(2) * all->dim(4)});
}

Results multi_head_attention(Import& in) {
  const int64_t heads = in.positive("num_heads");
  const Size width = in.has_input(1) ? in.input_of_rank(0, 3)->dim(2) : unpacked(in, 0)->dim(2);
  const auto part = [&](int index) {
    Value* x = unpacked(in, index);
    if (x->rank() == 4) return x;  // from a KV cache, and so with its bias
    if (in.has_input(3)) {
      const Size value_width = unpacked(in, 2)->rank() == 3 ? unpacked(in, 2)->dim(2) : width;
      Value* bias = in.input_of_shape(3, {width * 2 + value_width});
      x = in.b.map(Expr(x) + in.b.slice(bias, 0, width * index, index == 2 ? value_width : width));
    }
    return split_heads(in, x, heads);
  };
  Value* k = part(1);
  Value* v = part(2);
  if (in.has_input(6) || in.has_input(7)) {
    k = in.b.concat({in.input_of_rank(6, 4), k}, 2);
    v = in.b.concat({in.input_of_rank(7, 4), v}, 2);
  }
  return std::vector{masked_attention(in, part(0), k, v, 4), k, v};
}

void check_rotary_embedding(const NodeReader& in) {
  in.refuse_attributes_except({"interleaved", "is_packed_batching", "mrope_layout", "mrope_section",
                               "num_heads", "rotary_embedding_dim", "scale"});
  in.refuse_flag("is_packed_batching");
  require(in.real("scale", 1) == 1, Status::kUnsupported, "'scale' is supported only as 1");
}

/// `rows` gives a table's [batch or 1, length, pairs], for heads of that length.
Value* rotated_by_tables(Import& in, const std::function<Value*(Value*, const Size&)>& rows) {
  const int64_t pairs = in.guards.fix(in.input_of_rank(2, 2)->dim(1));
  const int64_t stated = in.integer("rotary_embedding_dim", 0);
  expect(stated == 0 || stated == 2 * pairs,
         "'rotary_embedding_dim' is {}, but the tables have {} pairs", stated, pairs);
  Value* x = in.input(0);
  if (x->rank() != 4) {
    const Size width = in.input_of_rank(0, 3)->dim(2);
    x = split_heads(in, x,
                    in.integer("num_heads", 0) > 0
                        ? in.positive("num_heads")
                        : in.guards.fix(in.divided(width, 2 * pairs, "features")));
  }
  Value* y = rotate(in, x, rows(in.input(2), x->dim(2)), rows(in.input(3), x->dim(2)),
                    in.flag("interleaved"));
  return in.input(0)->rank() == 3 ? merge_heads(in.b, y) : y;
}

Results rotary_embedding(Import& in) {
  return rotated_by_tables(in, [&](Value* table, const Size& length) {
    // A single id is where the sequence starts.
    Value* ids =
        in.input(1)->rank() == 2 ? in.input(1) : in.b.map({1, length}, position(1) + in.scalar(1));
    return rows_at(in.b, table, ids);
  });
}

/// M-RoPE: a token has a position in time, height and width, and each pair turns by one of them.
Results multimodal_rotary_embedding(Import& in) {
  const auto sections = in.attribute<Dims>("mrope_section");
  const int64_t pairs = in.guards.fix(in.input_of_rank(2, 2)->dim(1));
  const auto is_sized = [&](int64_t section) { return 0 <= section && section <= pairs; };
  expect(sections.size() == 3 && std::ranges::all_of(sections, is_sized) &&
             sections[0] + sections[1] + sections[2] == pairs,
         "'mrope_section' is {}, but must share out {} pairs in three", sections, pairs);
  const Expr pair = position(2);
  const auto turns_by = [&](int axis) {
    if (in.flag("mrope_layout"))
      return equals(pair % 3.0, axis) & (pair < integer_literal(3 * sections[axis]));
    return integer_literal(sections[0] + (axis == 2 ? sections[1] : 0)) <= pair;
  };
  return rotated_by_tables(in, [&](Value* table, const Size& length) {
    Value* ids = in.input_of_shape(1, {3, in.input(0)->dim(0), length});
    const auto along = [&](int axis) {
      return Expr(rows_at(in.b, table, in.b.squeeze(in.b.slice(ids, 0, axis, 1), 0)));
    };
    return in.b.map({ids->dim(1), length, pairs},
                    select(turns_by(2), along(2), select(turns_by(1), along(1), along(0))));
  });
}

}  // namespace

OperatorTable microsoft_attention_operators() {
  return {
      {"com.microsoft.Attention", 1, 2, 7, attention, check_attention},
      {"com.microsoft.MRotaryEmbedding", 1, 4, 4, multimodal_rotary_embedding,
       check_rotary_embedding},
      {"com.microsoft.MultiHeadAttention", 1, 1, 10, multi_head_attention,
       check_multi_head_attention},
      {"com.microsoft.QAttention", 1, 5, 9, quantised_attention, check_attention},
      {"com.microsoft.RotaryEmbedding", 1, 4, 4, rotary_embedding, check_rotary_embedding},
  };
}

}  // namespace reprise
