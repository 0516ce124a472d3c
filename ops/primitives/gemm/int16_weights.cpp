#include "ops/primitives/gemm/int16_weights.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "ops/primitives/gemm/cpu_gemm.h"
#include "ops/primitives/map/cpu.h"
#include "ops/primitives/view/layout.h"
#include "runtime/support/text.h"

namespace reprise {
namespace {

constexpr double kUnbounded = std::numeric_limits<double>::infinity();

/// A bound on the magnitude of the elements, if they are whole. It looks at `ops_left` ops at most.
double whole_bound(Value* value, int& ops_left) {
  if (is_quantised(value->dtype) && is_integer(value->dtype)) return UINT8_MAX;
  if (value->dtype != DType::kFloat64 || --ops_left < 0) return kUnbounded;
  const Op& op = *trace(value).base->op;
  if (op.as<View>() != nullptr) return whole_bound(op.inputs[0], ops_left);
  const Formula* formula =
      op.as<Map>() != nullptr ? &op.as<Map>()->formula : epilogue_of(op.attributes);
  if (formula == nullptr || op.outputs.size() != 1) return kUnbounded;

  std::vector<double> bounds;
  const auto bound_of = [&](const Formula::Term& term) -> double {
    const auto argument = [&](int index) { return bounds[term.arguments[index]]; };
    if (term.fn == Fn::kCore) return kUnbounded;
    if (is_integer(term.dtype) && size_of(term.dtype) == 1) return UINT8_MAX;
    if (term.dtype != DType::kFloat64) return kUnbounded;
    switch (term.fn) {
      case Fn::kInput:
      case Fn::kLookup: return whole_bound(op.inputs[term.integer], ops_left);
      case Fn::kLiteral:
        return term.real == std::trunc(term.real) ? std::abs(term.real) : kUnbounded;
      case Fn::kCast: return argument(0);
      case Fn::kSub: return argument(0) + argument(1);
      case Fn::kSelect: return std::max(argument(1), argument(2));
      default: return kUnbounded;
    }
  };
  for (const Formula::Term& term : formula->terms) bounds.push_back(bound_of(term));
  return bounds.back();
}

}  // namespace

bool multiplies_small_integers(const Op& op) {
  int ops_left = 64;
  const auto* conv = op.as<Conv>();
  const bool is_dense_conv = conv != nullptr && (conv->groups == 1 || op.inputs[1]->dim(-1) != 1);
  const auto* gemm = op.as<Gemm>();
  return ((gemm != nullptr && gemm->block == 0) || is_dense_conv) &&
         whole_bound(op.inputs[0], ops_left) <= kMaxInt16Operand &&
         whole_bound(op.inputs[1], ops_left) <= kMaxInt16Operand;
}

bool multiplies_in_int16(const CpuCall& call) {
  const DType a = call.inputs[0].dtype;
  return a == DType::kFloat64 ? call.inputs[1].dtype == DType::kInt16
                              : is_quantised(a) && is_integer(a);
}

void through_float64(const Strided& out, const std::function<void(const Strided&)>& compute) {
  if (out.dtype == DType::kFloat64) return compute(out);
  const Tensor memory(DType::kFloat64, out.shape);
  const Strided sums = Strided::of(memory);
  compute(sums);
  run_formula(Formula::of_core(sums.dtype), {}, &sums, out, {});
}

std::shared_ptr<const Program> with_int16_weights(const Program& program,
                                                  std::span<const size_t> steps,
                                                  ConstantPool& pool) {
  std::shared_ptr<Program> result;
  for (const size_t number : steps) {
    const Operand& weights = program.steps[number].inputs[1];
    const ConstantPtr& source = program.buffers[weights.buffer].constant;
    if (!source) continue;
    if (!result) result = std::make_shared<Program>(program);
    const ConstantPtr constant =
        pool.of_recipe(text("int16 of {}", source->id), DType::kInt16, source->shape, [source] {
          const Tensor wide = source->make();
          Tensor narrowed;
          as_dense(Strided::of(wide), DType::kInt16, narrowed);
          return narrowed;
        });
    Operand& operand = result->steps[number].inputs[1];
    operand.dtype = DType::kInt16;
    operand.buffer = static_cast<int>(result->buffers.size());
    result->buffers.push_back(
        {Buffer::Kind::kConstant, Type{DType::kInt16, to_shape(source->shape)}, -1, constant});
  }
  return result;
}

}  // namespace reprise
