#include "loaders/onnx/compose/expert_weights.h"

#include <array>

#include "loaders/onnx/compose/elements.h"
#include "loaders/onnx/compose/quantisation.h"

namespace reprise {
namespace {

bool is_quantised(const NodeReader& in) { return in.node.op_type == "QMoE"; }

std::string quant_type(const NodeReader& in) {
  return in.attribute<std::string>("quant_type", "int");
}

// Where each projection's operands are among the inputs.
size_t weights_index(const NodeReader& in, size_t which) {
  return 2 + which * (is_quantised(in) ? 3 : 2);
}
size_t scales_index(size_t which) { return 3 + 3 * which; }
size_t bias_index(const NodeReader& in, size_t which) { return weights_index(in, which + 1) - 1; }
size_t zeros_index(size_t which) { return 11 + which; }
size_t global_scale_index(size_t which) { return 15 + which; }  // FC3 has none

/// The bits that a weight takes of each stored element's eight. An unpacked one takes all.
int64_t bits_of(const NodeReader& in, int which) {
  if (!is_quantised(in) || quant_type(in) == "fp8") return 8;
  if (quant_type(in) != "int") return 4;
  return in.integer(text("fc{}_expert_weight_bits", which + 1),
                    in.integer("expert_weight_bits", 4));
}

Expr real(const Expr& x) { return cast(x, DType::kFloat32); }

/// Where CUTLASS keeps the code (n, k). Runs of 64 from neighbouring rows take turns. Within a run,
/// each 32-bit word holds what one thread of an MMA needs, the even codes before the odd.
Expr cutlass_offset(const Expr& n, const Expr& k, int64_t k_size, int64_t bits) {
  const Expr rows = integer_literal(16 / bits);
  const Expr word = integer_literal(32 / bits);
  const Expr fragment = integer_literal(128 / bits);
  const Expr run = (n / rows * integer_literal(k_size / 64) + k / 64.0) * rows + n % rows;
  return run * 64.0 + k % 64.0 / fragment * fragment + k % 8.0 / 2.0 * word +
         k % 2.0 * (word / 2.0) + k % fragment / 8.0;
}

}  // namespace

void Projection::check(const NodeReader& in) {
  const std::string type = quant_type(in);
  require(type == "int" || type == "fp8" || type == "fp4" || type == "nvfp4", Status::kUnsupported,
          "the quant_type '{}' is not supported", type);
  for (const Which which : {kFc1, kFc2, kFc3}) {
    const int64_t bits = bits_of(in, which);
    require((bits >= 2 && bits <= 4) || bits == 8, Status::kUnsupported,
            "weights may have 2, 3, 4 or 8 bits, not {}", bits);
  }
  require(!is_given(in, kFc3) || !in.has_input(global_scale_index(kFc1)), Status::kUnsupported,
          "FC3 is not supported with global scales");
  for (size_t index = 17; index < in.node.inputs.size(); ++index)
    in.refuse_input(index, "act_scale");
}

bool Projection::is_given(const NodeReader& in, Which which) {
  return in.has_input(weights_index(in, which));
}

int64_t Projection::inner_size(Import& in, int64_t hidden) {
  const Dims stored = in.guards.fix(in.input_of_rank(weights_index(in, kFc2), 3)->shape);
  const Size weights = in.divided(Size(stored[1]) * stored[2] * 8, bits_of(in, kFc2), "bits");
  return in.divided(weights, hidden, "weights of FC2").hint();
}

Projection::Projection(Import& in, Which which, int64_t n, int64_t k)
    : in_(in), which_(which), n_(n), k_(k), bits_(bits_of(in, which)) {
  // Older files give the two axes in the other order.
  Value* stored = in.input_of_rank(weights_index(in, which), 3);
  const int64_t rows = in.guards.fix(stored->dim(1)) == k ? k : n;
  in.input_of_shape(
      weights_index(in, which),
      {in.input(1)->dim(-1), rows, in.divided(Size(rows == k ? n : k) * bits_, 8, "bits")});
}

Value* Projection::operator()(Value* experts, Value* rows) const {
  Builder& b = in_.b;
  std::vector inputs{rows, experts};
  const Shape shape{in_.guards.fix(in_.input(1)->dim(-1)), n_, k_};
  const Formula weights = to_formula(cast(weight(), rows->dtype), inputs);
  Value* y = b.add(GroupedGemm{shape, weights}, inputs)[0];
  if (!in_.has_input(bias_index(in_, which_))) return y;
  const Expr expert = lookup(experts, {position(0), position(1)});
  return b.map(y->shape, y + lookup(shaped(bias_index(in_, which_), {n_}), {expert, position(2)}));
}

/// No attribute need say that integers are packed for ONNX Runtime's CUDA kernels. But those take
/// only 16-bit activations, and such weights have the shape [K, N] where plain ones have [N, K].
Projection::Order Projection::stored_order() const {
  const int64_t prepacked = in_.integer("weights_prepacked", -1);
  if (quant_type(in_) == "nvfp4" && prepacked == 1) return Order::kByRow;
  if (quant_type(in_) != "int") return Order::kByColumn;
  if (prepacked == 0 || !is_half_width(in_[0].dtype())) return Order::kByRow;
  for (const Which which : {kFc1, kFc2}) {
    const Dims stored = in_.guards.fix(in_.input(weights_index(in_, which))->shape);
    if (stored[1] * bits_of(in_, which) == stored[2] * 8) continue;  // square: it tells nothing
    const bool has_hidden_rows = in_.guards.equal(stored[1], in_.input(0)->dim(-1));
    return has_hidden_rows == (which == kFc1) ? Order::kCutlass : Order::kByRow;
  }
  return prepacked == 1 ? Order::kCutlass : Order::kByRow;
}

/// An input that has a part of the shape `each` for every expert.
Value* Projection::shaped(size_t index, Shape each) const {
  each.insert(each.begin(), in_.input(1)->dim(-1));
  return in_.input_of_shape(index, each);
}

Expr Projection::code() const {
  Value* stored = in_.input(weights_index(in_, which_));
  const auto as = [&](const Shape& shape) { return in_.b.reshape(stored, shape); };
  const Expr n = position(1);
  const Expr k = position(2);
  if (!is_quantised(in_) || quant_type(in_) == "fp8")
    return lookup(as({stored->dim(0), n_, k_}), {position(0), n, k});
  const Order order = stored_order();
  if (order == Order::kByRow)
    return packed_field(as({stored->dim(0), n_, k_ * bits_ / 8}), {position(0), n}, k, bits_);
  expect(order != Order::kCutlass || (k_ % 64 == 0 && n_ % 8 == 0 && bits_ != 3),
         "{}-bit weights of {} by {} cannot be prepacked", bits_, n_, k_);
  const Expr offset =
      order == Order::kByColumn ? k * integer_literal(n_) + n : cutlass_offset(n, k, k_, bits_);
  return packed_field(as({stored->dim(0), stored->dim(1) * stored->dim(2)}), {position(0)}, offset,
                      bits_);
}

/// A scale and a zero point serve a row, or a block of one.
Expr Projection::integer_weight() const {
  const Value* scales = in_.float_input(scales_index(which_));
  Shape factors{n_};
  std::vector<Expr> at{position(0), position(1)};
  if (scales->rank() == 3) {
    const int64_t block = in_.integer("block_size", 0) > 0
                              ? in_.positive("block_size")
                              : in_.guards.fix(in_.divided(k_, scales->dim(2), "weights"));
    factors.emplace_back(ceil_div(k_, block));
    at.push_back(position(2) / integer_literal(block));
  }
  const Expr scale = lookup(shaped(scales_index(which_), factors), at);
  Expr zero = integer_literal(1 << (bits_ - 1));
  if (in_.has_input(zeros_index(which_))) {
    factors.back() = ceil_div(factors.back().hint() * bits_, 8);
    zero = packed_field(shaped(zeros_index(which_), factors), {at.begin(), at.end() - 1}, at.back(),
                        bits_);
  }
  return real(code() - zero) * real(scale);
}

/// A scale serves a square block, or else a whole expert.
Expr Projection::float8_weight() const {
  const DType dtype = in_[weights_index(in_, which_)].dtype();
  expect(is_float(dtype), "the weights must be float8, not {}", dtype);
  if (in_.integer("block_size", 0) <= 0)
    return real(code()) * real(lookup(shaped(global_scale_index(which_), {}), {position(0)}));
  const int64_t block = in_.positive("block_size");
  const Expr side = integer_literal(block);
  Value* scales = shaped(scales_index(which_), {ceil_div(n_, block), ceil_div(k_, block)});
  return real(code()) * real(lookup(scales, {position(0), position(1) / side, position(2) / side}));
}

Expr Projection::float4_weight() const {
  constexpr std::array<double, 16> kE2M1{0,    .5,  1,  1.5,  2,  3,  4,  6,
                                         -0.0, -.5, -1, -1.5, -2, -3, -4, -6};
  const int64_t block = quant_type(in_) == "fp4" ? 32 : 16;
  in_.float_input(scales_index(which_));
  Value* scales = shaped(scales_index(which_), {n_, ceil_div(k_, block)});
  Value* values = in_.b.constant(Tensor::from_doubles(DType::kFloat32, {16}, kE2M1));
  return lookup(values, {code()}) *
         real(lookup(scales, {position(0), position(1), position(2) / integer_literal(block)})) *
         real(lookup(shaped(global_scale_index(which_), {}), {position(0)}));
}

Expr Projection::weight() const {
  if (!is_quantised(in_)) return code();
  if (quant_type(in_) == "int") return integer_weight();
  return quant_type(in_) == "fp8" ? float8_weight() : float4_weight();
}

}  // namespace reprise
