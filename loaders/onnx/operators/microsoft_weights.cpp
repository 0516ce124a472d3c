// ONNX Runtime's operators with quantised weights that are expanded once, for a float operator.
#include <array>

#include "loaders/onnx/compose/elements.h"
#include "loaders/onnx/compose/quantisation.h"
#include "loaders/onnx/compose/standard_form.h"

namespace reprise {
namespace {

Results quantised_lstm(Import& in) {
  Builder& b = in.b;
  // They are stored as [directions, inputs, gates], with a scale for each direction or gate.
  const auto weights = [&](size_t index, size_t scale_index) {
    const auto lined_up = [&](Value* x) {
      return b.unsqueeze(x->rank() == 1 ? b.unsqueeze(x, 1) : x, 1);
    };
    Value* codes = in.input_of_rank(index, 3);
    const Expr real =
        dequantised(codes, lined_up(in.input(scale_index)), lined_up(in.input(scale_index + 1)));
    return b.transpose(b.map(codes->shape, real), {0, 2, 1});
  };
  std::vector inputs{in.input(0), weights(1, 8), weights(2, 10)};
  for (size_t index = 3; index < 8; ++index) inputs.push_back(in.optional_input(index));
  return standard_results(in, "LSTM", inputs);
}

/// The tables, the scale and the shift are its inputs 2 to 6, with scales and zero points of their
/// own from 8 and 13 on.
Results quantised_embedding(Import& in) {
  std::vector inputs{in.input(0), in.optional_input(1)};
  for (size_t index = 2; index < 7; ++index) {
    inputs.push_back(in.has_input(index) ? in.b.map(dequantised(in[index], in.scalar(index + 6),
                                                                in.scalar(index + 11)))
                                         : nullptr);
  }
  inputs.push_back(in.optional_input(7));
  return standard_results(in, "com.microsoft.EmbedLayerNormalization", inputs, 1);
}

// What each code of bitsandbytes stands for. NF4's are quantiles of the normal distribution.
constexpr std::array<double, 16> kFp4{0, 1. / 192,  2. / 3,  1,  1. / 3,  .5,  1. / 6,  .25,
                                      0, -1. / 192, -2. / 3, -1, -1. / 3, -.5, -1. / 6, -.25};
constexpr std::array<double, 16> kNf4{
    -1,         -0.69619280, -0.52507305, -0.39491749, -0.28444138, -0.18477343, -0.09105004, 0,
    0.07958030, 0.16093020,  0.24611230,  0.33791524,  0.44070983,  0.56261700,  0.72295684,  1};

Results matmul_bnb4(Import& in) {
  Builder& b = in.b;
  const DType dtype = in.float_input(0)->dtype;
  const int64_t k = in.positive("K");
  const int64_t n = in.positive("N");
  const int64_t block_size = in.positive("block_size");
  Value* pairs = b.reshape(in.input(1), {ceil_div(k * n, 2)});
  expect(pairs->dtype == DType::kUInt8, "the codes must be uint8, not {}", pairs->dtype);
  Value* scales = in.input_of_shape(2, {ceil_div(k * n, block_size)});
  Value* values =
      b.constant(Tensor::from_doubles(DType::kFloat32, {16}, in.flag("quant_type") ? kNf4 : kFp4));
  const Expr flat = position(0) * integer_literal(k) + position(1);
  const Expr pair = lookup(pairs, {flat / 2.0});
  const Expr code = select(equals(flat % 2.0, 0.0), pair / 16.0, pair & 15.0);
  const Expr scale = cast(lookup(scales, {flat / integer_literal(block_size)}), DType::kFloat32);
  Value* weights = b.map({n, k}, cast(lookup(values, {code}) * scale, dtype));
  return b.matmul(in.input(0), in.flag("transB", true) ? b.transpose(weights, {1, 0}) : weights);
}

}  // namespace

OperatorTable microsoft_weight_operators() {
  return {
      {"com.microsoft.DynamicQuantizeLSTM", 1, 12, 12, quantised_lstm},
      {"com.microsoft.MatMulBnb4", 1, 3, 3, matmul_bnb4},
      {"com.microsoft.QEmbedLayerNormalization", 1, 18, 18, quantised_embedding},
  };
}

}  // namespace reprise
