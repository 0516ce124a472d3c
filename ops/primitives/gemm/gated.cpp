#include "ops/primitives/gemm/gated.h"

#include "ops/primitives/map/cpu.h"
#include "ops/primitives/map/cuda.h"

namespace reprise {
namespace {

/// Reads the two halves as the inputs `slot` and `slot + 1`.
Formula reading_halves(Formula epilogue, size_t slot) {
  for (Formula::Term& term : epilogue.terms) {
    if (term.fn != Fn::kCore) continue;
    term.fn = Fn::kInput;
    term.integer += static_cast<int64_t>(slot);
  }
  return epilogue;
}

}  // namespace

void with_gemm_epilogue(const CpuCall& call, const Formula& epilogue, DType dtype,
                        const std::function<void(const Strided&)>& compute) {
  if (!epilogue.is_gated()) return with_epilogue(call, epilogue, dtype, compute);
  const Strided& out = call.outputs[0];
  Dims shape = out.shape;
  shape.back() *= 2;
  const Tensor both(dtype, shape);
  compute(Strided::of(both));
  std::vector<Strided> inputs = call.inputs;
  for (const int64_t start : {int64_t{0}, out.columns()})
    inputs.push_back(
        {both.data() + start * size_of(dtype), dtype, out.shape, dense_strides(shape)});
  run_formula(reading_halves(epilogue, call.inputs.size()), inputs, nullptr, out, call.symbols);
}

Candidate gated_afterwards(Candidate plain) {
  plain.build = [build = std::move(plain.build)](const Problem& problem) {
    const std::vector<Operand>& inputs = problem.step.inputs;
    const Operand& out = problem.step.outputs[0];
    const auto& gemm = problem.as<Gemm>();
    Type type{core_dtype(inputs[0].dtype), out.shape};
    type.shape.back() *= 2;
    Operand both = problem.scratch(type);
    const Step both_halves{
        Gemm{Formula::of_core(type.dtype), gemm.math}, {inputs[0], inputs[1]}, {both}};
    std::vector<Launch> launches = build(problem.with_step(both_halves));

    Step gate{Map{out.shape, reading_halves(gemm.epilogue, inputs.size())}, inputs, {out}};
    both.shape = out.shape;
    gate.inputs.push_back(both);
    both.offset = out.dim(-1);
    gate.inputs.push_back(both);
    launches.push_back(map_launch(problem.with_step(gate)));
    return launches;
  };
  return plain;
}

}  // namespace reprise
