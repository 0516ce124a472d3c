// ONNX Runtime's lookup in a table that is quantised in blocks. The table stays as it is stored.
#include "loaders/onnx/compose/elements.h"
#include "loaders/onnx/compose/quantisation.h"
#include "loaders/onnx/operator_table.h"

namespace reprise {
namespace {

/// The element at `at` of a tensor that packs fields of `bits` along its last axis, lowest first.
Expr field_at(Value* table, const std::vector<Expr>& at, int64_t bits) {
  return cast(bits == 8 ? lookup(table, at)
                        : packed_field(table, {at.begin(), at.end() - 1}, at.back(), bits),
              DType::kFloat32);
}

Results gather_block_quantized(Import& in) {
  Value* table = in.input(0);
  const int rank = table->rank();
  const int gathered = checked_axis(in.integer("gather_axis", 0), rank);
  const int blocked = checked_axis(in.integer("quantize_axis", 1), rank);
  const bool is_packed = table->dtype == DType::kUInt8;
  const int64_t bits = is_packed ? in.integer("bits", 4) : 8;
  expect(bits == 2 || bits == 4 || bits == 8, "a field has 2, 4 or 8 bits, not {}", bits);
  Shape whole = table->shape;
  whole.back() *= 8 / bits;
  const int64_t length = in.guards.fix(whole[blocked]);
  const int64_t block = in.integer("block_size", 128) == 0 ? std::max<int64_t>(length, 1)
                                                           : in.positive("block_size", 128);

  Value* indices = in.input(1);
  Shape shape(whole.begin(), whole.begin() + gathered);
  shape.insert(shape.end(), indices->shape.begin(), indices->shape.end());
  shape.insert(shape.end(), whole.begin() + gathered + 1, whole.end());
  Shape spread = indices->shape;
  spread.resize(shape.size() - gathered, 1);
  const Expr given = cast(in.b.reshape(indices, spread), DType::kInt64);
  const Expr index = select(given < 0.0, given + size_expr(whole[gathered]), given);
  std::vector<Expr> at = positions(gathered);
  at.push_back(index);
  for (int rest = gathered + indices->rank(); rest < std::ssize(shape); ++rest)
    at.push_back(position(rest));

  std::vector<Expr> block_at = at;
  block_at[blocked] = at[blocked] / integer_literal(block);
  Shape blocks = whole;
  blocks[blocked] = ceil_div(length, block);
  Value* scales = in.b.broadcast(in.float_input(2), blocks);
  Expr zero = literal(is_packed ? 1 << (bits - 1) : 0, DType::kFloat32);
  if (in.has_input(3)) {
    blocks.back() = ceil_div(in.guards.fix(blocks.back()) * bits, 8);
    zero = field_at(in.input_of_shape(3, blocks), block_at, bits);
  }
  const Expr y =
      (field_at(table, at, bits) - zero) * cast(lookup(scales, block_at), DType::kFloat32);
  // Unlike Gather, it is defined to give zeros for an index out of range.
  return in.b.map(shape, cast(where(is_within(index, whole[gathered]), y), scales->dtype));
}

}  // namespace

OperatorTable microsoft_embedding_operators() {
  return {{"com.microsoft.GatherBlockQuantized", 1, 3, 4, gather_block_quantized}};
}

}  // namespace reprise
