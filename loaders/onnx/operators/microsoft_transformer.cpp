// What ONNX Runtime's transformer optimiser fuses, attention aside, taken apart again.
#include <cmath>

#include "loaders/onnx/compose/elements.h"
#include "loaders/onnx/compose/norms.h"
#include "loaders/onnx/operator_table.h"

namespace reprise {
namespace {

constexpr double kEpsilon = 1e-12F;

Value* biased(Import& in) { return in.has_input(1) ? in.b.map(in[0] + in[1]) : in.input(0); }

Results quick_gelu(Import& in) {
  return in[0] * of(Fn::kSigmoid, in[0] * in.real("alpha", 1.702F));
}

Results fused_matmul(Import& in) {
  const auto operand = [&](size_t index, const std::string& letter) {
    Value* x = in.input(index);
    if (x->rank() < 2) return x;
    if (in.flag("transBatch" + letter)) x = in.b.move_axis(x, 0, x->rank() - 2);
    return in.flag("trans" + letter) ? in.b.move_axis(x, x->rank() - 2, x->rank() - 1) : x;
  };
  return Expr(in.b.matmul(operand(0, "A"), operand(1, "B"))) * in.real("alpha", 1);
}

void check_skip_norm(const NodeReader& in) {
  in.refuse_output(1, "mean");
  in.refuse_output(2, "inv_std_var");
}

template <bool kCentred>
Results skip_norm(Import& in) {
  constexpr size_t kBias = kCentred ? 4 : 3;
  Value* x = in.float_input(0);
  const int last = checked_axis(-1, x->rank());
  Value* sum = in.b.map(x->shape, (in.has_input(kBias) ? in[0] + in[kBias] : in[0]) + in[1]);
  Value* normalised = in.b.norm(sum, last, kCentred, in.real("epsilon", kEpsilon));
  Value* y = scaled_and_shifted(in.b, normalised, in.input(2),
                                kCentred ? in.optional_input(3) : nullptr, x->dtype);
  return std::vector<Value*>{y, nullptr, nullptr, sum};
}

Results embed_layer_norm(Import& in) {
  Builder& b = in.b;
  Value* ids = in.input_of_rank(0, 2);
  const Size width = in.input_of_rank(2, 2)->dim(1);
  const auto embedding = [&](size_t index, const Expr& row) {
    Value* table = in.input_of_shape(index, {in.input_of_rank(index, 2)->dim(0), width});
    return lookup(table, {checked_offset(row, table->dim(0)), position(2)});
  };
  const auto given = [&](size_t index) { return Expr(b.unsqueeze(in.input_of_rank(index, 2), 2)); };
  Expr element = embedding(2, given(0)) + embedding(3, in.has_input(8) ? given(8) : position(1));
  if (in.has_input(1) || in.has_input(4))
    element = element + embedding(4, in.has_input(1) ? given(1) : integer_literal(0));
  Value* sum = b.map({ids->dim(0), ids->dim(1), width}, element);
  Value* y = scaled_and_shifted(b, b.norm(sum, 2, true, in.real("epsilon", kEpsilon)), in.input(5),
                                in.input(6), sum->dtype);
  const Expr is_token =
      in.has_input(7) ? equals(in.input_of_shape(7, ids->shape), 1.0) : literal(0, DType::kBool);
  Value* lengths =
      b.reduce({Folding::kSum}, b.map(ids->shape, cast(is_token, DType::kInt32)), {1}, false);
  return std::vector{y, lengths, sum};
}

/// T5's: half of the buckets hold one distance each, and the others grow logarithmically.
Results relative_position_bias(Import& in) {
  Value* table = in.input_of_rank(0, 2);
  const int64_t all = in.guards.fix(table->dim(0));
  const Size heads = table->dim(1);
  const bool both_ways = in.flag("is_bidirectional");
  const int64_t buckets = both_ways ? all / 2 : all;
  const int64_t exact = buckets / 2;
  const int64_t farthest = in.positive("max_distance");
  expect(exact > 0 && farthest > exact, "'max_distance' does not suit {} buckets", all);
  const Expr ahead = position(3) - position(2);
  const Expr distance = both_ways ? of(Fn::kAbs, ahead) : maximum(-ahead, 0.0);
  const auto near = static_cast<double>(exact);
  const Expr spread = of(Fn::kLog, cast(distance, DType::kFloat64) / near) /
                          std::log(static_cast<double>(farthest) / near) *
                          static_cast<double>(buckets - exact) +
                      1e-9;  // whole where it should be
  Expr bucket = select(distance < near, distance,
                       minimum(cast(spread, DType::kInt64) + near, integer_literal(buckets - 1)));
  if (both_ways) bucket = bucket + where(0.0 < ahead, integer_literal(buckets));
  // The table is stored head by head, whatever its shape says.
  return in.b.map({1, heads, in.size(1), in.size(2)},
                  lookup(in.b.reshape(table, {heads, all}), {position(1), bucket}));
}

}  // namespace

OperatorTable microsoft_transformer_operators() {
  return {
      {"com.microsoft.BiasGelu", 1, 2, 2,
       [](Import& in) -> Results { return of(Fn::kGelu, biased(in)); }},
      {"com.microsoft.EmbedLayerNormalization", 1, 7, 9, embed_layer_norm},
      {"com.microsoft.FastGelu", 1, 1, 2,
       [](Import& in) -> Results { return tanh_gelu(biased(in)); }},
      {"com.microsoft.FusedMatMul", 1, 2, 2, fused_matmul},
      {"com.microsoft.Gelu", 1, 1, 1, [](Import& in) -> Results { return of(Fn::kGelu, in[0]); }},
      {"com.microsoft.QuickGelu", 1, 1, 1, quick_gelu},
      {"com.microsoft.RelativePositionBias", 1, 3, 3, relative_position_bias},
      {"com.microsoft.SkipLayerNormalization", 1, 3, 5, skip_norm<true>, check_skip_norm},
      {"com.microsoft.SkipSimplifiedLayerNormalization", 1, 3, 4, skip_norm<false>,
       check_skip_norm},
      {"com.microsoft.TransposeMatMul", 1, 2, 2, fused_matmul},
  };
}

}  // namespace reprise
