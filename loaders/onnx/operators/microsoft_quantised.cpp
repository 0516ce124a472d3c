// The quantised operators that ONNX Runtime's tools write.
#include "loaders/onnx/compose/elements.h"
#include "loaders/onnx/compose/quantisation.h"
#include "loaders/onnx/compose/standard_form.h"
#include "loaders/onnx/operator_table.h"

namespace reprise {
namespace {

void check_matmul_n_bits(const NodeReader& in) {
  in.refuse_attributes_except(
      {"K", "N", "accuracy_level", "bits", "block_size", "weight_prepacked"});
  in.refuse_flag("weight_prepacked");
  in.refuse_input(4, "g_idx");
  const int64_t bits = in.integer("bits", 4);
  require(bits == 2 || bits == 4 || bits == 8, Status::kUnsupported,
          "weights may have 2, 4 or 8 bits, not {}", bits);
}

/// MatMulNBits' weights, [columns, depth].
class BlockWeights {
 public:
  explicit BlockWeights(Import& in)
      : in_(in),
        depth_(in.positive("K")),
        columns_(in.positive("N")),
        bits_(in.integer("bits", 4)),
        block_size_(in.positive("block_size")),
        blocks_(ceil_div(depth_, block_size_)),
        codes_(rows_of(1, blocks_ * block_size_ * bits_ / 8)) {}

  Value* as(DType dtype) const {
    // Float16 holds an integer zero exactly, and so does the kernels' offset code.
    const bool has_plain_zeros = !in_.has_input(3) || !is_float(in_[3].dtype());
    const bool stays_packed = dtype == DType::kFloat16 && in_[2].dtype() == dtype && bits_ != 2 &&
                              block_size_ % piece_depth() == 0 && depth_ % block_size_ == 0 &&
                              has_plain_zeros;
    return stays_packed ? packed() : expanded(dtype);
  }

 private:
  int64_t piece_depth() const { return Unpack::kPieceBytes * 8 / bits_; }

  Value* rows_of(size_t index, int64_t length) const {
    return with_context(text("input {}", index),
                        [&] { return in_.b.reshape(in_.input(index), {columns_, length}); });
  }

  Expr scale(const Expr& block) const { return lookup(rows_of(2, blocks_), {position(0), block}); }

  Expr zero(const Expr& block) const {
    if (!in_.has_input(3)) return integer_literal(1 << (bits_ - 1));
    if (is_float(in_[3].dtype())) return lookup(rows_of(3, blocks_), {position(0), block});
    return packed_field(rows_of(3, ceil_div(blocks_ * bits_, 8)), {position(0)}, block, bits_);
  }

  Value* expanded(DType dtype) const {
    const auto real = [](const Expr& x) { return cast(x, DType::kFloat32); };
    const Expr block = position(1) / integer_literal(block_size_);
    const Expr code = packed_field(codes_, {position(0)}, position(1), bits_);
    return in_.b.map({columns_, depth_},
                     cast((real(code) - real(zero(block))) * real(scale(block)), dtype));
  }

  Value* packed() const {
    const Shape shape{columns_, Unpack::factors_for(codes_->dim(1).hint())};
    const Expr block = position(1) / integer_literal(block_size_ / piece_depth());
    const auto by_piece = [&](const Expr& factor) {
      return in_.b.map(shape,
                       where(block < integer_literal(blocks_), cast(factor, DType::kFloat16)));
    };
    const bool is_laid_out = shape[1] == blocks_ && block_size_ == piece_depth();
    std::vector<Value*> operands{codes_,
                                 is_laid_out ? rows_of(2, blocks_) : by_piece(scale(block))};
    if (in_.has_input(3)) operands.push_back(by_piece(zero(block)));
    return in_.b.add(Unpack{static_cast<int>(bits_), in_.has_input(3)}, operands)[0];
  }

  Import& in_;
  int64_t depth_, columns_, bits_, block_size_, blocks_;
  Value* codes_;
};

Results matmul_n_bits(Import& in) {
  Value* weights = BlockWeights(in).as(in.float_input(0)->dtype);
  Value* y = in.b.matmul(in.input(0), in.b.transpose(weights, {1, 0}));
  return in.has_input(5) ? Expr(y) + in.input_of_shape(5, {weights->dim(0)}) : y;
}

/// sum × scales + bias, where the bias is the input `bias_index`, if that is given. These operators
/// stand for a Mul and an Add, so both scales broadcast as NumPy's do: a vector goes by column.
Value* scaled_sum(Import& in, Value* sum, Value* left_scale, Value* right_scale,
                  size_t bias_index) {
  const auto real = [&](Value* x) { return cast(by_column(in.b, x, sum), DType::kFloat32); };
  Expr y = real(sum) * (real(left_scale) * real(right_scale));
  if (in.has_input(bias_index)) y = y + real(in.input(bias_index));
  return in.b.map(sum->shape, cast(y, left_scale->dtype));
}

Results dynamic_quantize_matmul(Import& in) {
  const Quantised a = quantise_dynamically(in.b, in.float_input(0));
  Value* sum = integer_product(in.b, a.values, a.zero_point, in.input(1), in.optional_input(3));
  return scaled_sum(in, sum, a.scale, in.float_input(2), 4);
}

Results matmul_integer_to_float(Import& in) {
  Value* sum =
      integer_product(in.b, in.input(0), in.optional_input(4), in.input(1), in.optional_input(5));
  return scaled_sum(in, sum, in.float_input(2), in.float_input(3), 6);
}

Results quantised_gemm(Import& in) {
  const auto matrix = [&](size_t index, std::string_view flag) {
    Value* x = in.input_of_rank(index, 2);
    return in.flag(flag) ? in.b.transpose(x, {1, 0}) : x;
  };
  Value* sum =
      integer_product(in.b, matrix(0, "transA"), in.scalar(2), matrix(3, "transB"), in.input(5));
  const Expr biased = in.has_input(6) ? as_int32(sum) + cast(in[6], DType::kInt32) : sum;
  const Expr y = cast(biased, DType::kFloat32) * (Expr(in.scalar(1)) * in[4] * in.real("alpha", 1));
  return in.b.map(sum->shape, in.has_input(7) ? quantised(y, in.scalar(7), in.scalar(8)) : y);
}

/// The input `index`, by the scale and zero point that follow it.
Expr real_operand(Import& in, size_t index) {
  return dequantised(in[index], in.scalar(index + 1), zero_point(in, index + 2, in[index].dtype()));
}

/// `y` by the scale that is the input `index`, and the zero point after it.
Expr quantised_result(Import& in, const Expr& y, size_t index) {
  return quantised(y, in.scalar(index), zero_point(in, index + 1, in[0].dtype()));
}

template <Fn kFn>
Results qlinear_binary(Import& in) {
  return quantised_result(in, call(kFn, {real_operand(in, 0), real_operand(in, 3)}), 6);
}

Results qlinear_sigmoid(Import& in) {
  return quantised_result(in, of(Fn::kSigmoid, real_operand(in, 0)), 3);
}

Results qlinear_leaky_relu(Import& in) {
  const Expr x = real_operand(in, 0);
  return quantised_result(in, select(x < 0.0, x * in.real("alpha", 0.01), x), 3);
}

Results qlinear_global_average_pool(Import& in) {
  const int rank = in.input(0)->rank();
  const std::vector<int> axes =
      in.flag("channels_last") ? axis_range(1, rank - 1) : axis_range(2, rank);
  return quantised_result(
      in, in.b.reduce({Folding::kMean}, in.b.map(real_operand(in, 0)), axes, true), 3);
}

Results qlinear_average_pool(Import& in) {
  Value* x = in.b.map(real_operand(in, 0));
  const int last = x->rank() - 1;
  const int channels = in.flag("channels_last") ? last : 1;
  expect(last >= 2, "the input must have a rank of 3 or more, not {}", x->rank());
  Value* y = as_standard(in, "AveragePool", {in.b.move_axis(x, channels, 1)});
  return quantised_result(in, in.b.move_axis(y, 1, channels), 3);
}

Results qlinear_reduce_mean(Import& in) {
  return quantised_result(in, as_standard(in, "ReduceMean", {in.b.map(real_operand(in, 0))}), 3);
}

Results qlinear_softmax(Import& in) {
  Value* x = in.b.map(real_operand(in, 0));
  return quantised_result(in, as_standard(in, "Softmax", {x}, in.positive("opset")), 3);
}

Results qlinear_where(Import& in) {
  return quantised(select(in[0], real_operand(in, 1), real_operand(in, 4)), in.scalar(7),
                   in.scalar(8));
}

Results qlinear_concat(Import& in) {
  std::vector<Value*> parts;
  for (size_t index = 2; index < in.inputs.size(); index += 3)
    parts.push_back(in.b.map(quantised(real_operand(in, index), in.scalar(0), in.scalar(1))));
  return in.b.concat(parts, checked_axis(in.integer("axis"), parts[0]->rank()));
}

}  // namespace

OperatorTable microsoft_quantised_operators() {
  return {
      {"com.microsoft.DynamicQuantizeMatMul", 1, 3, 5, dynamic_quantize_matmul},
      {"com.microsoft.MatMulIntegerToFloat", 1, 4, 7, matmul_integer_to_float},
      {"com.microsoft.MatMulNBits", 1, 3, 6, matmul_n_bits, check_matmul_n_bits},
      {"com.microsoft.QGemm", 1, 6, 9, quantised_gemm},
      {"com.microsoft.QLinearAdd", 1, 7, 8, qlinear_binary<Fn::kAdd>},
      {"com.microsoft.QLinearAveragePool", 1, 4, 5, qlinear_average_pool},
      {"com.microsoft.QLinearConcat", 1, 5, kAnyCount, qlinear_concat},
      {"com.microsoft.QLinearGlobalAveragePool", 1, 5, 5, qlinear_global_average_pool},
      {"com.microsoft.QLinearLeakyRelu", 1, 4, 5, qlinear_leaky_relu},
      {"com.microsoft.QLinearMul", 1, 7, 8, qlinear_binary<Fn::kMul>},
      {"com.microsoft.QLinearReduceMean", 1, 4, 5, qlinear_reduce_mean},
      {"com.microsoft.QLinearSigmoid", 1, 4, 5, qlinear_sigmoid},
      {"com.microsoft.QLinearSoftmax", 1, 5, 5, qlinear_softmax},
      {"com.microsoft.QLinearWhere", 1, 9, 9, qlinear_where},
  };
}

}  // namespace reprise
