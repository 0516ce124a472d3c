// QDQ files may quantise only their weights, which then become what MatMulNBits' are.
#include "graphs/passes/dequantised.h"
#include "graphs/passes/passes.h"
#include "graphs/passes/uniform_values.h"
#include "graphs/passes/weights.h"

namespace reprise {

void pack_weights(Rewriter& r, const Op& op) {
  constexpr DType kHalf = DType::kFloat16;
  constexpr DType kInteger = DType::kInt32;
  if (!has_weights(op) || !suits_gemv(*op.inputs[1], true)) return;
  const std::optional<Dequantised> w = match_dequantised(r, op.inputs[1]);
  if (!w || !is_integer(w->codes->dtype) || w->scale->dtype != kHalf) return;
  const int bits = bit_width(w->codes->dtype);
  const int64_t piece = Unpack::kPieceBytes * 8 / bits;
  const int64_t block = block_length(*w);
  const int64_t n = w->codes->dim(0).hint();
  const int64_t k = w->codes->dim(1).hint();
  if (block % piece != 0 || n % 8 != 0) return;

  // Packed codes have no sign.
  const double least = finite_range(w->codes->dtype).first;
  const auto code = [&](const Expr& at) {
    return cast(lookup(w->codes, {position(0), at}), kInteger) - least;
  };
  const Expr column = position(1);
  const Expr byte = bits == 8 ? code(column) : code(column * 2.0) + code(column * 2.0 + 1.0) * 16.0;
  const Expr own_block =
      minimum(column / integer_literal(block / piece), integer_literal(k / block - 1));
  const auto by_piece = [&](Value* factor) {
    return r.map({n, Unpack::factors_for(k * bits / 8)}, lookup(factor, {position(0), own_block}));
  };
  std::vector<Value*> operands{r.map({n, k * bits / 8}, cast(byte, DType::kUInt8)),
                               by_piece(by_block(r, w->scale, block))};
  const Expr zero = cast(cast(by_block(r, w->zero, block), DType::kFloat32) - least, kHalf);
  const bool has_zeros = !is_all_zeros(r, r.map(zero - (1 << (bits - 1))));
  if (has_zeros) operands.push_back(by_piece(r.map(zero)));
  r.replace(op, with_epilogue(r, op, epilogue_expr(op),
                              {op.inputs[0], r.add(Unpack{bits, has_zeros}, operands)[0]})[0]);
}

}  // namespace reprise
