// Operators of other domains that are the standard's under another name or in another layout.
#include "loaders/onnx/compose/elements.h"
#include "loaders/onnx/compose/quantisation.h"
#include "loaders/onnx/compose/standard_form.h"
#include "loaders/onnx/compose/window.h"

namespace reprise {
namespace {

/// The standard's operator of the same name.
Results twin(Import& in) { return standard_results(in, in.node.op_type.c_str(), in.inputs); }

void check_causal_conv(const NodeReader& in) {
  in.refuse_attributes_except({"activation"});
  in.refuse_output(2, "state_update");
}

Results range(Import& in) {
  Value* step = in.has_input(2) ? in.input(2) : in.b.fill({}, literal(1, in[0].dtype()));
  return standard_results(in, "Range", {in.input(0), in.input(1), step});
}

/// In the order of their first appearance.
Results unique(Import& in) {
  const std::vector<Binding> all =
      standard_results(in, "Unique", {in.input(0)}, {{"sorted", int64_t{0}}}).values;
  return std::vector{all[0], all[2], all[3]};
}

Results conv_transpose_with_dynamic_pads(Import& in) {
  NodeAttributes attributes = in.node.attributes;
  if (in.has_input(2)) attributes["pads"] = in.guards.fix(in.sizes(2));
  return standard_results(in, "ConvTranspose", {in.input(0), in.input(1), in.optional_input(3)},
                          attributes);
}

/// The standard's operator, where the first input and the result have their channels last.
Value* with_channels_last(Import& in, const char* op_type) {
  std::vector<Value*> inputs = in.inputs;
  expect(in.input(0)->rank() >= 3, "a tensor of rank {} has no spatial axis", inputs[0]->rank());
  inputs[0] = channels_first(in.b, inputs[0]);
  return channels_last(in.b, as_standard(in, op_type, inputs));
}

Results qlinear_conv(Import& in) {
  return in.flag("channels_last") ? with_channels_last(in, "QLinearConv") : twin(in);
}

Results matmul_integer16(Import& in) {
  const auto exact = [&](size_t index) {
    expect(is_integer(in[index].dtype()) && size_of(in[index].dtype()) == 2,
           "expected 16-bit integers, not {}", in[index].dtype());
    return in.b.cast(in.input(index), DType::kFloat64);
  };
  const bool is_unsigned = in[0].dtype() == DType::kUInt16 && in[1].dtype() == DType::kUInt16;
  return cast(cast(in.b.matmul(exact(0), exact(1)), DType::kInt64),
              is_unsigned ? DType::kUInt32 : DType::kInt32);
}

Results mul_integer(Import& in) {
  const auto operand = [&](size_t index) {
    return Expr(
        centred(in.b, in.input(index), in.has_input(index + 1) ? in.scalar(index + 1) : nullptr));
  };
  return cast(operand(0) * operand(2), DType::kInt32);
}

Results reduce_sum_integer(Import& in) {
  const DType dtype = in[0].dtype() == DType::kUInt8 ? DType::kUInt32 : DType::kInt32;
  return cast(as_standard(in, "ReduceSum", {centred(in.b, in.input(0), nullptr)}), dtype);
}

Results bias_dropout(Import& in) {
  Value* sum = in.b.map(in[0] + in[1]);
  std::vector<Binding> results =
      standard_results(in, "Dropout", {sum, in.optional_input(3), in.optional_input(4)}).values;
  if (in.has_input(2)) results[0] = in.b.map(std::get<Value*>(results[0]) + in[2]);
  return results;
}

/// The bias has rows like the input's, but fewer: each repeats, or else all of them do.
Results bias_softmax(Import& in) {
  Value* x = in.float_input(0);
  const Size width = product(std::span(x->shape).subspan(in.axis(x->rank(), 1)));
  if (product(x->shape) == 0) return x;
  const Size rows = in.divided(product(in.input(1)->shape), width, "biases");
  const Size repeats = in.divided(product(x->shape), rows * width, "scores");
  const bool is_inner = in.flag("is_inner_broadcast");
  Value* scores = in.b.reshape(x, {is_inner ? rows : repeats, is_inner ? repeats : rows, width});
  Value* bias = in.b.unsqueeze(in.b.reshape(in.input(1), {rows, width}), is_inner ? 1 : 0);
  return in.b.reshape(in.b.softmax(in.b.map(Expr(scores) + bias), 2), x->shape);
}

/// TensorRT's float8 is E4M3, with no zero point.
Results quantise_to_float8(Import& in) {
  Value* zero = in.b.fill(in.input(1)->shape, literal(0, DType::kFloat8E4M3FN));
  return standard_results(in, "QuantizeLinear", {in.input(0), in.input(1), zero});
}

/// Files from before the standard had float8 store it as bytes.
Results dequantise_float8(Import& in) {
  const Expr codes = is_float(in[0].dtype()) ? in[0] : bit_cast(in[0], DType::kFloat8E4M3FN);
  return standard_results(in, "DequantizeLinear", {in.b.map(codes), in.input(1)});
}

}  // namespace

OperatorTable twin_operators() {
  return {
      {"MemcpyFromHost", 1, 1, 1, [](Import& in) -> Results { return in.bindings; }},
      {"MemcpyToHost", 1, 1, 1, [](Import& in) -> Results { return in.bindings; }},
      {"com.microsoft.BiasDropout", 1, 2, 5, bias_dropout},
      {"com.microsoft.BiasSoftmax", 1, 2, 2, bias_softmax},
      {"com.microsoft.CausalConvWithState", 1, 2, 4, twin, check_causal_conv},
      {"com.microsoft.ConvTransposeWithDynamicPads", 1, 2, 4, conv_transpose_with_dynamic_pads},
      {"com.microsoft.ExpandDims", 1, 2, 2,
       [](Import& in) { return standard_results(in, "Unsqueeze", in.inputs); }},
      {"com.microsoft.GatherND", 1, 2, 2, twin},
      {"com.microsoft.GridSample", 1, 2, 2, twin},
      {"com.microsoft.MatMulInteger16", 1, 2, 2, matmul_integer16},
      {"com.microsoft.MulInteger", 1, 3, 4, mul_integer},
      {"com.microsoft.NhwcMaxPool", 1, 1, 1,
       [](Import& in) -> Results { return with_channels_last(in, "MaxPool"); }},
      {"com.microsoft.Pad", 1, 2, 3, twin},
      {"com.microsoft.QLinearConv", 1, 8, 9, qlinear_conv},
      {"com.microsoft.Range", 1, 2, 3, range},
      {"com.microsoft.ReduceSumInteger", 1, 1, 1, reduce_sum_integer},
      {"com.microsoft.TorchEmbedding", 1, 2, 4,
       [](Import& in) -> Results { return in.b.gather(in.input_of_rank(0, 2), in.input(1), 0); }},
      {"com.microsoft.Trilu", 1, 1, 2, twin},
      {"com.microsoft.Unique", 1, 1, 1, unique},
      {"trt.TRT_FP8DequantizeLinear", 1, 2, 2, dequantise_float8},
      {"trt.TRT_FP8QuantizeLinear", 1, 2, 2, quantise_to_float8},
  };
}

}  // namespace reprise
