// ONNX Runtime's packing mode, in which a batch is its real tokens in a row, with no padding.
// Offsets [batch, length] say where each token lay in the padded batch, the padding's after them.
#include "loaders/onnx/compose/elements.h"
#include "loaders/onnx/compose/standard_form.h"

namespace reprise {
namespace {

/// Where the first `count` tokens lay, among all of the padded batch.
Value* places(Import& in, Value* offsets, const Size& count) {
  const Size all = product(offsets->shape);
  require(!in.guards.less(all, count), Status::kBadRequest,
          "there are {} tokens, but offsets for only {}", count.hint(), all.hint());
  return in.b.map(checked_offset(in.b.slice(in.b.reshape(offsets, {all}), 0, 0, count), all));
}

/// From [batch, length, width] to [count, width].
Value* packed(Import& in, Value* x, Value* offsets, const Size& count) {
  Value* rows = in.b.reshape(x, {x->dim(0) * x->dim(1), x->dim(2)});
  return in.b.gather(rows, places(in, offsets, count), 0);
}

/// The other way, with zeros as the padding.
Value* padded(Import& in, Value* tokens, Value* offsets) {
  Builder& b = in.b;
  const Size width = tokens->dim(1);
  Value* zeros = b.fill({1, product(offsets->shape), width}, literal(0, tokens->dtype));
  Value* targets = b.unsqueeze(places(in, offsets, tokens->dim(0)), 0);
  return b.reshape(b.scatter(zeros, targets, b.unsqueeze(tokens, 0)),
                   {offsets->dim(0), offsets->dim(1), width});
}

Results remove_padding(Import& in) {
  Builder& b = in.b;
  Value* x = in.input_of_rank(0, 3);
  const Shape grid{x->dim(0), x->dim(1)};
  Value* lengths = b.map(checked_count(in.input_of_shape(1, {grid[0]}), grid[1]));
  Value* is_token = b.reshape(b.map(grid, position(1) < b.unsqueeze(lengths, 1)), {product(grid)});
  const Size count = in.read_count(b.add(Compact{}, {is_token})[1], {is_token, lengths});
  Value* offsets = b.reshape(b.sort(b.cast(is_token, DType::kInt32), product(grid), true), grid);
  Value* ends = b.scan({Folding::kSum}, b.pad(lengths, {1}, {0}, integer_literal(0)), 0);
  Value* longest = b.reduce({Folding::kMax}, lengths, {0}, true);
  return std::vector{packed(in, x, offsets, count), b.cast(offsets, DType::kInt32),
                     b.cast(ends, DType::kInt32), b.cast(longest, DType::kInt32)};
}

Results restore_padding(Import& in) {
  return padded(in, in.input_of_rank(0, 2), in.input_of_rank(1, 2));
}

/// Each sample's number of tokens, from their running sum in the input `index`.
Value* sample_lengths(Import& in, size_t index, const Size& batch) {
  Value* ends = in.input_of_shape(index, {batch + 1});
  return in.b.map(Expr(in.b.slice(ends, 0, 1, batch)) - in.b.slice(ends, 0, 0, batch));
}

// Both attentions run as their padded forms do, with each sample's length as the mask.

Results packed_attention(Import& in) {
  Value* tokens = in.input_of_rank(0, 2);
  Value* offsets = in.input_of_rank(3, 2);
  const std::vector<Value*> inputs{padded(in, tokens, offsets),
                                   in.input(1),
                                   in.input(2),
                                   sample_lengths(in, 4, offsets->dim(0)),
                                   nullptr,
                                   in.optional_input(5)};
  return packed(in, as_standard(in, "com.microsoft.Attention", inputs), offsets, tokens->dim(0));
}

Results packed_multi_head_attention(Import& in) {
  Value* offsets = in.input_of_rank(4, 2);
  std::vector<Value*> inputs(3);
  if (in.has_input(1)) {
    for (size_t index = 0; index < 3; ++index)
      inputs[index] = padded(in, in.input_of_rank(index, 2), offsets);
  } else {
    Value* all = in.input_of_rank(0, 4);  // [tokens, heads, 3, size]
    Value* rows = in.b.reshape(all, {all->dim(0), all->dim(1) * all->dim(2) * all->dim(3)});
    inputs[0] = in.b.reshape(padded(in, rows, offsets), {offsets->dim(0), offsets->dim(1),
                                                         all->dim(1), all->dim(2), all->dim(3)});
  }
  inputs.insert(inputs.end(), {in.optional_input(3), sample_lengths(in, 5, offsets->dim(0)),
                               in.optional_input(6)});
  return packed(in, as_standard(in, "com.microsoft.MultiHeadAttention", inputs), offsets,
                in.input(0)->dim(0));
}

void check_packed_attention(const NodeReader& in) {
  in.refuse_attributes_except({"mask_filter_value", "num_heads", "qkv_hidden_sizes", "scale"});
}

}  // namespace

OperatorTable microsoft_packed_operators() {
  return {
      {"com.microsoft.PackedAttention", 1, 5, 6, packed_attention, check_packed_attention},
      {"com.microsoft.PackedMultiHeadAttention", 1, 6, 7, packed_multi_head_attention,
       check_packed_attention},
      {"com.microsoft.RemovePadding", 1, 2, 2, remove_padding},
      {"com.microsoft.RestorePadding", 1, 2, 2, restore_padding},
  };
}

}  // namespace reprise
