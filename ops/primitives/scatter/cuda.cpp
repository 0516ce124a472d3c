#include "ops/primitives/map/cuda.h"
#include "ops/codegen/kernel_writer.h"
#include "ops/primitives/primitives.h"
#include "ops/primitives/sort/cuda.h"
#include "runtime/support/text.h"

namespace reprise {
namespace {

constexpr int64_t kThreads = 256;

/// What both kernels are given.
KernelWriter writer_for(const Problem& problem, int64_t phase) {
  const Operand& targets = problem.step.inputs[1];
  const Operand& updates = problem.step.inputs[2];
  const Operand& out = problem.step.outputs[0];
  KernelWriter writer(problem);
  writer.constant("kThreads", kThreads);
  writer.number("phase", phase);
  writer.size("batch", out.dim(0));
  writer.size("rows", out.dim(1));
  writer.size("width", out.dim(2));
  writer.size("count", targets.dim(1));
  writer.output("out", out);
  writer.formula("Target", Formula::of_input(targets.dtype, 1), {targets.shape, 1, 1});
  writer.formula("Update", Formula::of_input(updates.dtype, 2), {updates.shape, 2, 1});
  return writer;
}

Launch finish(KernelWriter& writer, const char* file, const char* kernel, const char* name,
              const Size& threads) {
  KernelLaunch launch = writer.finish(file, kernel);
  launch.threads = kThreads;
  launch.grid[0] = ceil_div(threads, kThreads);
  return {kOwnBackend, name, launch};
}

std::vector<Launch> write_last(const Problem& problem) {
  const Operand& out = problem.step.outputs[0];
  const Operand winners = problem.scratch({DType::kInt64, {out.dim(0), out.dim(1)}});
  std::vector<Launch> launches;
  for (const char* name : {"scatter/clear", "scatter/claim", "scatter/write"}) {
    KernelWriter writer = writer_for(problem, std::ssize(launches));
    writer.output("winners", winners);
    const Operand& domain = problem.step.inputs[launches.size() == 2 ? 2 : 1];
    launches.push_back(
        finish(writer, "scatter/device/last.cu", "ScatterLast", name, product(domain.shape)));
  }
  return launches;
}

std::vector<Launch> merge_sorted(const Problem& problem, Fn merge) {
  constexpr int64_t kChunk = 128;
  const Operand& targets = problem.step.inputs[1];
  const Operand& updates = problem.step.inputs[2];
  const Operand order = problem.scratch({DType::kInt64, targets.shape});
  const Step sort{Sort{targets.dim(1)}, {targets}, {order}};
  std::vector<Launch> launches = sort_launches(problem.with_step(sort));

  const Size chunks = ceil_div(targets.dim(1), kChunk);
  const Operand leads = problem.scratch({DType::kInt64, {updates.dim(0), chunks, updates.dim(2)}});
  for (int64_t phase = problem.is_at_most(chunks, 1) ? 1 : 0; phase < 2; ++phase) {
    KernelWriter writer = writer_for(problem, phase);
    writer.constant("kChunk", kChunk);
    writer.declare(
        text("template <class T> static RP_INLINE T merge(T a, T b) {{ return fn::{}(a, b); }}\n",
             info(merge).name));
    writer.number("chunks", chunks);
    writer.input("order", order);
    writer.pointer("leads", "void", problem.address(leads));
    launches.push_back(finish(writer, "scatter/device/merge.cu", "ScatterMerge",
                              phase == 0 ? "scatter/leads" : "scatter/merge",
                              product(phase == 0 ? leads.shape : updates.shape)));
  }
  return launches;
}

std::vector<Launch> scatter_launches(const Problem& problem) {
  const std::optional<Fn> merge = problem.as<Scatter>().merge;
  std::vector<Launch> launches = merge ? merge_sorted(problem, *merge) : write_last(problem);
  // As one axis where it can be, which a map moves in whole vectors.
  Operand data = problem.step.inputs[0];
  Operand out = problem.step.outputs[0];
  if (data.is_dense()) {
    data.shape = out.shape = {product(out.shape)};
    data.strides = out.strides = {1};
  }
  launches.insert(launches.begin(), copy_launch(problem, data, out));
  return launches;
}

}  // namespace

std::vector<Candidate> scatter_candidates(const Problem& /*problem*/) {
  return {{kOwnBackend, "scatter", scatter_launches}};
}

}  // namespace reprise
