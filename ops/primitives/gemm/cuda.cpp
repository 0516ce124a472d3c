#include "ops/primitives/gemv/cuda.h"
#include "ops/codegen/kernel_writer.h"
#include "ops/codegen/library_call.h"
#include "ops/primitives/gemm/gated.h"
#include "ops/primitives/gemm/hopper.h"
#include "ops/primitives/gemm/multistage.h"
#include "ops/primitives/primitives.h"

namespace reprise {
namespace {

/// With one B for all, A's leading axes are only more rows.
Matrices matrices(const Step& step, int slot) {
  const Operand& x = step.inputs[slot];
  const int first_row_axis = step.inputs[1].rank() == 2 ? 0 : x.rank() - 2;
  const std::span<const Size> shape = x.shape;
  return {product(shape.first(first_row_axis)),
          product(shape.first(x.rank() - 1).subspan(first_row_axis)),
          x.dim(-1),
          x.merged_stride(0, first_row_axis).value(),
          x.merged_stride(first_row_axis, x.rank() - 1).value(),
          x.stride(-1)};
}

SourceOfA plain_a(const Problem& problem) {
  const Matrices a = matrices(problem.step, 0);
  const int64_t k = problem.fix(a.k);
  const Size pitch = a.rows == 1 ? round_up(k, 8) : a.row_stride;
  return {TensorMap{problem.address(problem.step.inputs[0]), {k, a.rows}, {pitch}}, k};
}

MultistageOperands plain_operands(const Problem& problem) {
  return {matrices(problem.step, 0), matrices(problem.step, 1)};
}

LtMatmul::Matrix lt_matrix(const Problem& problem, int slot) {
  const Matrices x = matrices(problem.step, slot);
  const bool is_k_major = x.k_stride == 1 || x.k == 1;
  const Size& pitch = is_k_major ? x.row_stride : x.k_stride;
  return {problem.address(problem.step.inputs[slot]), is_k_major,
          problem.guards.max(pitch, is_k_major ? x.k : x.rows), x.batch_stride};
}

std::vector<Launch> through_cublaslt(const Problem& problem) {
  const Matrices a = matrices(problem.step, 0);
  const DType dtype = problem.step.inputs[0].dtype;
  // cuBLASLt's ReLU turns NaN into 0, so that stays ours.
  const LibraryFuses linear = [](const LibraryEpilogue& e) { return !e.relu; };
  const LibraryFuses residual_only = [](const LibraryEpilogue& e) {
    return !e.relu && !is_given(e.bias);
  };
  return call_library(problem, a.batch == 1 && dtype != DType::kFloat64 ? linear : residual_only,
                      [&](const Address& out, const LibraryEpilogue& epilogue) {
                        const Size& n = problem.step.inputs[1].dim(-2);
                        const Size elements = a.batch * ((a.rows + n) * a.k + a.rows * n);
                        return Launch{"cublaslt", "matmul",
                                      LtMatmul{dtype, problem.as<Gemm>().math, a.batch, a.rows, n,
                                               a.k, lt_matrix(problem, 0), lt_matrix(problem, 1),
                                               out, workspace_for(problem, elements), epilogue}};
                      });
}

KernelLaunch plain_kernel(const Problem& problem) {
  constexpr int64_t kThreads = 128;
  const Operand& out = problem.step.outputs[0];
  KernelWriter writer(problem);
  writer.constant("kThreads", kThreads);
  writer.alias("Element", problem.step.inputs[0].dtype);
  for (const int slot : {0, 1}) {
    const std::string name = slot == 0 ? "a" : "b";
    const Matrices x = matrices(problem.step, slot);
    writer.input(name, problem.step.inputs[slot]);
    writer.size(name + "_batch", x.batch_stride);
    writer.size(name + "_row", x.row_stride);
    writer.size(name + "_k", x.k_stride);
  }
  const Matrices a = matrices(problem.step, 0);
  writer.size("batch", a.batch);
  writer.size("m", a.rows);
  writer.size("k", a.k);
  writer.size("n", out.dim(-1));
  writer.output("out", out);
  writer.formula("Epilogue", problem.as<Gemm>().epilogue, {out.shape, out.rank() - 1, 1});
  KernelLaunch launch = writer.finish("gemm/device/plain.cu", "PlainGemm");
  launch.threads = kThreads;
  launch.grid[0] = ceil_div(product(out.shape), kThreads);
  return launch;
}

}  // namespace

// Hopper's kernel expands the weights a tile at a time. Any other gets them from scratch.
std::vector<Candidate> packed_gemm_candidates(const Problem& problem) {
  const auto as_gemm = [](const Problem& p, const auto& place) {
    Step step{Gemm{p.as<Gemv>().epilogue}, p.step.inputs, p.step.outputs};
    const Operand& a = step.inputs[0];
    step.inputs[1] = place(Type{a.dtype, {step.inputs[1].dim(0), a.dim(-1)}});
    return step;
  };
  const Step stand_in =
      as_gemm(problem, [](const Type& type) { return Operand::dense(type, Address::kNowhere); });
  std::vector<Candidate> candidates;
  if (stand_in.inputs[0].is_aligned_along(-1, 8) && suits_hopper_gemm(problem.with_step(stand_in)))
    candidates = hopper_gemm_candidates(problem, plain_a);
  for (Candidate& candidate : gemm_candidates(problem.with_step(stand_in))) {
    if (!candidate.calls_library) continue;
    candidate.build = [as_gemm, multiply = std::move(candidate.build)](const Problem& p) {
      const auto& gemv = p.as<Gemv>();
      const Step gemm = as_gemm(p, [&](const Type& type) { return p.scratch(type); });
      const auto operands = p.step.inputs.begin();
      const Step unpack{gemv.packing.value_or(Unpack{}),
                        {operands + 1, operands + gemv.operand_count()},
                        {gemm.inputs[1]}};
      std::vector<Launch> launches =
          unpack_candidates(p.with_step(unpack))[0].build(p.with_step(unpack));
      std::ranges::move(multiply(p.with_step(gemm)), std::back_inserter(launches));
      return launches;
    };
    candidates.push_back(std::move(candidate));
  }
  return candidates;
}

std::vector<Candidate> gemm_candidates(const Problem& problem) {
  const Operand& a = problem.step.inputs[0];
  if (!is_float(a.dtype) && !is_quantised(a.dtype)) return {own_kernel("plain", plain_kernel)};
  std::vector<Candidate> candidates;
  if (problem.step.inputs[1].rank() == 2 && problem.as<Gemm>().block == 0 &&
      a.is_aligned_along(-1, 16 / size_of(a.dtype)) && suits_hopper_gemm(problem)) {
    candidates = hopper_gemm_candidates(problem, plain_a);
  }
  const bool is_ours = a.dtype == DType::kFloat32 && problem.as<Gemm>().math == Math::kDefault;
  if (is_ours || is_quantised(a.dtype))
    std::ranges::move(multistage_candidates(problem, plain_operands),
                      std::back_inserter(candidates));
  if (is_quantised(a.dtype)) return candidates;
  const Candidate library{"cublaslt", "matmul", through_cublaslt, true};
  candidates.insert(is_ours && favours_library(problem, plain_operands(problem))
                        ? candidates.begin()
                        : candidates.end(),
                    problem.as<Gemm>().epilogue.is_gated() ? gated_afterwards(library) : library);
  return candidates;
}

}  // namespace reprise
