#include "ops/primitives/gemm/multistage.h"

#include <algorithm>

#include "ops/primitives/gemm/gated.h"
#include "ops/primitives/gemm/hopper.h"
#include "ops/primitives/gemm/split_weights.h"
#include "runtime/support/text.h"

namespace reprise {
namespace {

constexpr int64_t kRowBytes = 128;
constexpr int64_t kMostSharedBytes = 96 << 10;  // every card has this, and some have it twice

enum class Operands { kPlain, kSplit, kQuantised };

struct Warps {
  int64_t along_m, along_k;
  int64_t strips, n;  // each warp has 16 × strips rows and n columns
  Operands operands;

  int64_t count() const { return along_m * along_k; }
  int64_t block_m() const { return 16 * strips * along_m; }
  int64_t block_k() const { return along_k * (operands == Operands::kQuantised ? 128 : 32); }
  int64_t steps(int64_t k) const { return ceil_div(k, block_k()); }
  int64_t stage_bytes() const { return along_k * (block_m() + n) * kRowBytes; }
  /// The blocks that an SM's registers hold.
  int64_t resident() const {
    const int64_t registers = strips * (n / 2 + 32) + 56;
    return std::clamp<int64_t>(2048 / (count() * registers), 1, 4);
  }
  int64_t stages() const { return std::min<int64_t>(kMostSharedBytes / stage_bytes(), 3); }
};

int64_t epilogue_width(const Problem& problem, const MultistageOperands& x) {
  const bool is_short =
      std::max(size_of(problem.step.inputs[0].dtype), size_of(problem.step.outputs[0].dtype)) <= 2;
  return vector_width(x.b.rows, is_short ? 8 : 4);
}

int64_t scale_block(const Problem& problem) {
  const auto* gemm = std::get_if<Gemm>(&problem.step.attributes);
  return gemm != nullptr ? gemm->block : 0;
}

DType sum_dtype(const Problem& problem) {
  return scale_block(problem) > 0 ? DType::kFloat32 : core_dtype(problem.step.inputs[0].dtype);
}

/// FMA sums of a long K are also kept in two levels, whose errors grow far more slowly.
bool promotes(const MultistageOperands& x) { return !x.a.k.is_constant() || x.a.k.hint() > 512; }

template <class Number>
Number count_blocks(const Number& batch, const Number& m, const Number& n, const Warps& warps) {
  return batch * ceil_div(m, warps.block_m()) * ceil_div(n, warps.n);
}

/// A short K leaves stages unused, and room for more blocks.
int64_t shared_bytes(const Warps& warps, const Size& k) {
  const int64_t partial_sums = (warps.along_k - 1) * warps.block_m() * warps.n * 4;
  return std::max(std::min(warps.stages(), k.is_constant() ? warps.steps(k.hint()) : INT64_MAX) *
                      warps.stage_bytes(),
                  partial_sums);
}

/// Whether each 16 bytes of K are one aligned vector.
bool is_aligned(const Operand& operand, const Matrices& x, const Size& run) {
  return x.k_stride == 1 &&
         std::ranges::all_of(
             std::array{operand.offset, x.batch_stride, x.row_stride, run},
             [&](const Size& size) { return size.is_multiple_of(16 / size_of(operand.dtype)); });
}

void write_operand(KernelWriter& writer, const std::string& name, const Operand& operand,
                   const Matrices& x) {
  writer.input(name, operand);
  writer.size(name + "_batch", x.batch_stride);
  writer.size(name + "_row", x.row_stride);
  writer.size(name + "_k", x.k_stride);
}

KernelLaunch multistage_kernel(const Problem& problem, MultistageOperands x, Warps warps) {
  const bool is_split = warps.operands == Operands::kSplit;
  const Operand& a = problem.step.inputs[0];
  const Operand& out = problem.step.outputs[0];
  Operand b = problem.step.inputs[1];
  const Size run = x.window ? b.dim(-1) : x.a.k;
  KernelWriter writer(problem);
  if (is_split) {
    b = write_split_weights(writer, problem, problem.fix(x.a.k));
    x.b = {x.b.batch, x.b.rows, b.dim(1), x.b.rows * b.dim(1), b.dim(1), 1};
  } else {
    writer.flag("kHasKScales", false);
  }
  const bool widens = a.dtype == DType::kFloat8E4M3FN && !problem.target.has_fp8;
  writer.alias("Element", a.dtype);
  writer.mma("Mma", *find_mma(widens ? DType::kFloat16 : a.dtype));
  writer.alias("Sum", sum_dtype(problem));
  writer.constant("kScaleBlock", scale_block(problem));
  if (scale_block(problem) > 0) writer.input("block_scales", problem.step.inputs[2]);
  writer.constant("kWarpsM", warps.along_m);
  writer.constant("kWarpsK", warps.along_k);
  writer.constant("kStrips", warps.strips);
  writer.constant("kBlockN", warps.n);
  writer.constant("kMinBlocks", warps.resident());
  writer.constant("kStages", warps.stages());
  writer.flag("kSplits", is_split);
  writer.flag("kPromotesFma", warps.operands == Operands::kPlain && promotes(x));
  writer.flag("kIsConv", x.window.has_value());
  declare_window(writer, x.window.value_or(Window{1, 1}));
  writer.constant("kChannels", x.window ? run.hint() : 1);
  writer.flag("kAlignedA", is_aligned(a, x.a, run));
  writer.flag("kAlignedB", is_aligned(b, x.b, x.b.k));
  writer.flag("kWeightsAreConstant", problem.is_constant(b));

  writer.size("m", x.a.rows);
  writer.size("n", x.b.rows);
  writer.size("k", x.a.k);
  write_operand(writer, "a", a, x.a);
  write_operand(writer, "b", b, x.b);
  writer.size("b_length", x.b.k);
  writer.size("height", x.window ? a.dim(1) : 1);
  writer.size("width", x.window ? a.dim(2) : 1);
  writer.size("out_height", x.window ? out.dim(1) : 1);
  writer.size("out_width", x.window ? out.dim(2) : 1);
  writer.output_rows(out);
  const Frame frame{out.shape, out.rank() - 1, epilogue_width(problem, x)};
  writer.formula("Epilogue", *epilogue_of(problem.step.attributes), frame);
  writer.last_result(frame);
  KernelLaunch launch = writer.finish("gemm/device/multistage.cu", "MultistageGemm");
  launch.grid[0] = count_blocks(x.a.batch, x.a.rows, x.b.rows, warps);
  launch.threads = 32 * warps.count();
  launch.shared_bytes = shared_bytes(warps, x.a.k);
  return launch;
}

/// They depend only on what the model fixes.
std::vector<Warps> all_warps(const Problem& problem, const MultistageOperands& x,
                             Operands operands) {
  std::vector<Warps> all;
  const bool uses_mma = operands != Operands::kPlain;
  // A gated GEMM stores its sums, which are wide.
  const bool is_gated = epilogue_of(problem.step.attributes)->is_gated();
  const int64_t width = is_gated ? vector_width(x.b.rows, 4) : epilogue_width(problem, x);
  const int64_t least_n = std::max<int64_t>(uses_mma ? 16 : 8, 4 * width);
  // Of a warp's strips together. Float sums need room for those that are yet to be promoted.
  const int64_t most_codes = is_float(sum_dtype(problem)) ? 128 : 256;
  const int64_t most_floats = uses_mma ? 192 : promotes(x) ? 64 : 128;
  const int64_t most_columns = operands == Operands::kQuantised ? most_codes : most_floats;
  const auto is_useful = [&](const Size& size, int64_t share) {
    return !size.is_constant() || share < 2 * size.hint();
  };
  for (Warps warps :
       std::initializer_list<Warps>{{4, 1, 2}, {4, 1, 1}, {4, 2, 1}, {2, 4, 1}, {1, 8, 1}}) {
    for (const int64_t n : {8, 16, 32, 64, 96, 128}) {
      warps.n = n;
      warps.operands = operands;
      const bool fits = warps.stages() > 1 && warps.strips * n <= most_columns &&
                        (n <= 64 || (uses_mma && warps.along_k == 1));
      if (fits && (n == least_n || (n > least_n && is_useful(x.b.rows, n))) &&
          (warps.along_k == 1 || is_useful(x.a.k, warps.block_k())))
        all.push_back(warps);
    }
  }
  return all;
}

/// In cycles. An SM is bound by its instructions, by its loads, or by each block's latencies. The
/// warps of one block move in step, so only other blocks fill the gaps in its MMAs.
double estimate(const Problem& problem, const MultistageOperands& x, const Warps& warps) {
  const auto real = [](int64_t value) { return static_cast<double>(value); };
  const int64_t k = problem.estimate(x.a.k);
  const int64_t blocks =
      ceil_div(count_blocks(problem.estimate(x.a.batch), problem.estimate(x.a.rows),
                            problem.estimate(x.b.rows), warps),
               problem.target.multiprocessors);
  const int64_t resident = std::clamp<int64_t>(
      problem.target.shared_bytes / (shared_bytes(warps, x.a.k) + 1024), 1, warps.resident());
  const double elements = real(warps.strips * warps.n);
  const double loading = 12 * real(warps.stage_bytes()) / real(512 * warps.count());
  const double splitting = warps.operands == Operands::kSplit ? 90 * real(warps.strips) : 0;
  const double k_tile =
      40 + loading + splitting +
      (warps.operands != Operands::kPlain ? 3.5 * elements + 2.2 * real(warps.n)
                                          : 16 * elements + 8 * real(warps.n + 8 * warps.strips));
  const double steps = real(warps.steps(k));
  const double issuing = real(warps.count()) / 4 * (steps * k_tile + 8 * elements + 150);
  const double fetching = steps * real(warps.stage_bytes()) / 48;
  const double latency = 1500 + steps * (k_tile + 300 / real(warps.stages() - 1));
  return real(blocks) * std::max(issuing * (1 + 0.7 / real(std::min(resident, blocks))), fetching) +
         real(ceil_div(blocks, resident)) * std::max(latency - issuing / 2, latency / 4);
}

}  // namespace

bool favours_library(const Problem& problem, const MultistageOperands& x) {
  const int64_t k = std::max<int64_t>(problem.estimate(x.a.k), 1);
  const int64_t results = problem.estimate(product(problem.step.outputs[0].shape));
  const bool is_large = std::min(k, problem.estimate(x.b.rows)) >= 64 &&
                        results >= (int64_t{1} << (x.window ? 31 : 29)) / k;
  const bool is_long = !x.window && k >= 1 << 14 && results <= 1 << 14;
  return (is_large || is_long) && !splits(problem);
}

std::vector<Candidate> multistage_candidates(const Problem& problem,
                                             MultistageOperands (*operands_of)(const Problem&)) {
  const Operands operands = is_quantised(problem.step.inputs[0].dtype) ? Operands::kQuantised
                            : splits(problem)                          ? Operands::kSplit
                                                                       : Operands::kPlain;
  const MultistageOperands x = operands_of(problem);
  std::vector<std::pair<double, Warps>> ranked;
  for (const Warps& warps : all_warps(problem, x, operands))
    ranked.emplace_back(estimate(problem, x, warps), warps);
  std::ranges::stable_sort(ranked, {}, &std::pair<double, Warps>::first);
  std::vector<Candidate> candidates;
  for (const auto& entry : ranked) {
    const Warps warps = entry.second;
    const Candidate candidate =
        own_kernel(text("{}/{}x{}-k{}{}", operands == Operands::kPlain ? "fma" : "mma",
                        warps.block_m(), warps.n, warps.along_k, warps.strips > 1 ? "-s2" : ""),
                   [=](const Problem& p) { return multistage_kernel(p, operands_of(p), warps); });
    candidates.push_back(
        epilogue_of(problem.step.attributes)->is_gated() ? gated_afterwards(candidate) : candidate);
  }
  return candidates;
}

}  // namespace reprise
