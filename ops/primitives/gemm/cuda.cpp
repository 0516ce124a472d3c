#include "ops/codegen/kernel_writer.h"
#include "ops/codegen/library_call.h"
#include "ops/primitives/gemm/hopper.h"
#include "ops/primitives/gemm/pairs.h"
#include "ops/primitives/primitives.h"

namespace reprise {
namespace {

/// An operand as a batch of matrices. With one B for all, A's leading axes are only more rows.
struct Matrices {
  Size batch, rows, depth;
  Size batch_stride, row_stride, depth_stride;
};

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

RowSource plain_rows(const Problem& problem) {
  const Matrices a = matrices(problem.step, 0);
  const int64_t depth = problem.value(a.depth);
  const int64_t pitch = a.rows == 1 ? round_up(depth, 8) : problem.value(a.row_stride);
  return {
      TensorMap{problem.address(problem.step.inputs[0]), {depth, problem.value(a.rows)}, {pitch}},
      depth};
}

LtMatmul::Matrix lt_matrix(const Problem& problem, int slot) {
  const Matrices m = matrices(problem.step, slot);
  const bool along_depth = m.depth_stride == 1 || m.depth == 1;
  const int64_t pitch = problem.value(along_depth ? m.row_stride : m.depth_stride);
  return {problem.address(problem.step.inputs[slot]), along_depth,
          std::max(pitch, problem.value(along_depth ? m.depth : m.rows)),
          problem.value(m.batch_stride)};
}

std::vector<Launch> through_cublaslt(const Problem& problem) {
  const Matrices a = matrices(problem.step, 0);
  const DType dtype = problem.step.inputs[0].dtype;
  // cuBLASLt's ReLU turns NaN into 0, so that stays ours.
  const LibraryFuses linear = [](const LibraryEpilogue& e) { return !e.relu; };
  const LibraryFuses residual_only = [](const LibraryEpilogue& e) {
    return !e.relu && !is_given(e.bias);
  };
  return call_library(
      problem, a.batch == 1 && dtype != DType::kFloat64 ? linear : residual_only,
      [&](const Address& out, const Address& workspace, const LibraryEpilogue& epilogue) {
        return Launch{
            "cublaslt", "matmul",
            LtMatmul{dtype, problem.as<Gemm>().tf32, problem.value(a.batch), problem.value(a.rows),
                     problem.value(problem.step.inputs[1].dim(-2)), problem.value(a.depth),
                     lt_matrix(problem, 0), lt_matrix(problem, 1), out, workspace, epilogue}};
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
    const Matrices m = matrices(problem.step, slot);
    writer.input(name, problem.step.inputs[slot]);
    writer.size(name + "_batch", m.batch_stride);
    writer.size(name + "_row", m.row_stride);
    writer.size(name + "_depth", m.depth_stride);
  }
  const Matrices a = matrices(problem.step, 0);
  writer.size("batch", a.batch);
  writer.size("rows", a.rows);
  writer.size("depth", a.depth);
  writer.size("columns", out.dim(-1));
  writer.output("out", out);
  writer.formula("Epilogue", problem.as<Gemm>().epilogue, {out.shape, out.rank() - 1, 1});
  KernelLaunch launch = writer.finish("ops/primitives/gemm/device/plain.cu", "gemm_plain");
  launch.threads = kThreads;
  launch.grid[0] = ceil_div(problem.value(product(out.shape)), kThreads);
  return launch;
}

}  // namespace

std::vector<Candidate> gemm_candidates(const Problem& problem) {
  const Operand& a = problem.step.inputs[0];
  if (!is_float(a.dtype)) return {own_kernel("plain", plain_kernel)};
  std::vector<Candidate> candidates;
  if (problem.step.inputs[1].rank() == 2 && a.is_aligned_along(-1, 8) &&
      suits_hopper_product(problem)) {
    candidates = hopper_product_candidates(problem, plain_rows);
  }
  const Candidate library{"cublaslt", "matmul", through_cublaslt, true};
  candidates.push_back(problem.as<Gemm>().epilogue.is_paired() ? paired_afterwards(library)
                                                               : library);
  return candidates;
}

}  // namespace reprise
