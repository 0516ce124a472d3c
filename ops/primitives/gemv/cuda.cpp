#include "ops/primitives/gemv/cuda.h"

#include <algorithm>
#include <bit>

#include "ops/primitives/primitives.h"
#include "runtime/support/text.h"

namespace reprise {
namespace {

constexpr int64_t kHalfShared = 112 << 10;  // the next kernel's block fits beside it

int64_t most_shared_bytes(const Target& target) { return target.shared_bytes - 1024; }

int64_t power_of_two_above(int64_t count) {
  return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(count)));
}

/// The sizes that gemv.cu derives its own from.
struct Work {
  int64_t m, k, bits, tiles, chunk_bytes;

  explicit Work(const Problem& problem) {
    const auto& gemv = problem.as<Gemv>();
    const Operand& a = problem.step.inputs[0];
    k = a.dim(-1).hint();
    m = product(a.shape).hint() / k;
    bits = gemv.packing ? gemv.packing->bits : bit_width(problem.step.inputs[1].dtype);
    tiles = ceil_div(problem.step.outputs[0].dim(-1).hint(), gemv.epilogue.is_gated() ? 8 : 16);
    chunk_bytes = 2048 + 256 * (gemv.operand_count() - 2);
  }
  int64_t chunks() const { return ceil_div(k * bits, 1024); }
  int64_t weight_bytes() const { return tiles * chunks() * 2048; }
  /// Whether reading the weights takes longer than a launch's latencies.
  bool is_large() const { return weight_bytes() > 4 << 20; }
  int64_t input_row_bytes() const { return (chunks() * 8 + 1) * 256 / bits; }
};

struct Blocking {
  int64_t warps, split, block_m, items, stages, shared_bytes;
  std::array<int64_t, 3> grid;
};

Blocking block_up(const Work& work, const Target& target, int64_t warps, int64_t split) {
  const int64_t all_shared = most_shared_bytes(target);
  Blocking b{warps, split, std::min<int64_t>(power_of_two_above(work.m), 8)};
  const auto fixed_bytes = [&] {
    return b.block_m * work.input_row_bytes() +
           256 * (split > 1 ? warps : 1) * ceil_div(b.block_m, 2);
  };
  const int64_t stage_bytes = warps * work.chunk_bytes;
  while (b.block_m > 1 && fixed_bytes() + 2 * stage_bytes > all_shared) b.block_m /= 2;
  const bool shares = fixed_bytes() + 2 * stage_bytes <= kHalfShared;
  const int64_t budget = shares ? std::min(kHalfShared, all_shared) : all_shared;

  b.grid = {std::min<int64_t>(work.tiles, target.multiprocessors), ceil_div(work.m, b.block_m), 1};
  b.items = ceil_div(work.tiles, b.grid[0] * warps / split) * ceil_div(work.chunks(), split);
  b.stages = std::clamp<int64_t>((budget - fixed_bytes()) / stage_bytes, 1, b.items);
  b.shared_bytes = fixed_bytes() + b.stages * stage_bytes;
  return b;
}

// Blocks that start early go where there is room, and may end up two to a multiprocessor, which
// reads no faster for it. The next kernel's then crowd onto those left free, and so on. Taking just
// over half of the shared memory prevents that. Two such kernels cannot overlap, so those with a
// norm, which in a decoder lie between the others, do not take it.
int64_t least_shared_bytes(const Problem& problem, const Work& work) {
  const bool spreads =
      problem.target.has_wgmma && work.weight_bytes() > 2 << 20 && !problem.as<Gemv>().norm;
  return spreads ? problem.target.spread_bytes() : 0;
}

void write_input(KernelWriter& writer, const Problem& problem, int64_t threads_on_row) {
  constexpr int64_t kMostHeld = 8;
  const std::optional<Norm>& norm = problem.as<Gemv>().norm;
  const Operand& a = problem.step.inputs[0];
  const Frame frame{a.shape, a.rank() - 1, 8};
  const int64_t held = ceil_div(a.dim(-1).hint(), threads_on_row * frame.width);
  writer.flag("kNormalises", norm.has_value());
  writer.flag("kCentred", norm && norm->centred);
  writer.constant("kHeld", held <= kMostHeld ? held : 0);
  writer.real("epsilon", norm ? norm->epsilon : 0);
  writer.formula("Prologue", norm ? norm->prologue : Formula::of_input(a.dtype), frame);
  writer.formula("Affine", norm ? norm->epilogue : Formula::of_core(a.dtype), frame);
}

KernelLaunch gemv_kernel(const Problem& problem, int64_t warps, int64_t split) {
  const auto& gemv = problem.as<Gemv>();
  const std::vector<Operand>& inputs = problem.step.inputs;
  const Operand& out = problem.step.outputs[0];
  const Work work(problem);
  const Blocking blocking = block_up(work, problem.target, warps, split);

  KernelWriter writer(problem);
  const DType dtype = gemv.norm ? gemv.norm->epilogue.dtype() : inputs[0].dtype;
  writer.mma("Mma", *find_mma(dtype));
  writer.constant("kWarps", warps);
  writer.constant("kSplitK", split);
  writer.constant("kStages", blocking.stages);
  writer.constant("kMostItems", blocking.items);
  writer.flag("kIsLarge", work.is_large());
  writer.constant("kBlockM", blocking.block_m);
  writer.constant("kSharedBytes", blocking.shared_bytes);
  writer.flag("kIsFloat8", inputs[1].dtype == DType::kFloat8E4M3FN);
  writer.flag("kHasFp8", problem.target.has_fp8);
  writer.flag("kGated", gemv.epilogue.is_gated());

  writer.size("m", work.m);
  writer.size("n", out.dim(-1));
  write_weight_chunks(writer, problem, dtype);
  writer.flag("kWeightsAreConstant", has_constant_weights(problem));
  writer.output("out", out);

  write_input(writer, problem, 32 * warps / blocking.block_m);
  writer.formula("Epilogue", gemv.epilogue, {out.shape, out.rank() - 1, 1});

  KernelLaunch launch = writer.finish("gemv/device/gemv.cu", "Gemv");
  launch.grid = {blocking.grid[0], blocking.grid[1], 1};
  launch.threads = 32 * warps;
  launch.shared_bytes = std::max(blocking.shared_bytes, least_shared_bytes(problem, work));
  return launch;
}

/// The best first: the one whose busiest warp takes the fewest chunks, where a round's end counts
/// for half of one. Warps that idle in the last round cannot hide the others' unpacking.
std::vector<int64_t> splits_for(const Work& work, const Target& target, int64_t warps) {
  const int64_t tiles = ceil_div(work.tiles, target.multiprocessors);  // of a block
  std::vector<int64_t> splits;
  for (int64_t split = std::max<int64_t>(warps / power_of_two_above(tiles), 1); split <= warps;
       split *= 2) {
    if (block_up(work, target, warps, split).shared_bytes <= most_shared_bytes(target))
      splits.push_back(split);
  }
  std::ranges::stable_sort(splits, {}, [&](int64_t split) {
    return ceil_div(tiles, warps / split) * (2 * ceil_div(work.chunks(), split) + 1);
  });
  return splits;
}

}  // namespace

bool has_constant_weights(const Problem& problem) {
  const Step& step = problem.step;
  const auto weights = std::span(step.inputs).first(own_operand_count(step.attributes)).subspan(1);
  return std::ranges::all_of(weights, [&](const Operand& x) { return problem.is_constant(x); });
}

void write_weight_chunks(KernelWriter& writer, const Problem& problem, DType dtype) {
  const std::optional<Unpack>& packing = problem.as<Gemv>().packing;
  const std::vector<Operand>& inputs = problem.step.inputs;
  const bool has_zeros = packing && packing->has_zeros;
  const std::string factor = text("const {}", type_name(dtype));
  writer.constant("kK", inputs[0].dim(-1).hint());
  writer.constant("kBits", Work(problem).bits);
  writer.flag("kHasScales", packing.has_value());
  writer.flag("kHasZeros", has_zeros);
  writer.pointer("weights", "const char", problem.address(inputs[1]));
  writer.pointer("scales", factor, packing ? problem.address(inputs[2]) : Address{});
  writer.pointer("zeros", factor, has_zeros ? problem.address(inputs[3]) : Address{});
}

std::vector<Candidate> gemv_candidates(const Problem& problem) {
  if (problem.as<Gemv>().packing && !Gemv::has_few_rows(problem.step.inputs[0].shape, true))
    return packed_gemm_candidates(problem);
  const Work work(problem);
  std::vector<Candidate> candidates;
  for (const int64_t warps : {8, 16}) {
    for (const int64_t split : splits_for(work, problem.target, warps)) {
      candidates.push_back(own_kernel(text("gemv/{}-split{}", warps, split), [=](const Problem& p) {
        return gemv_kernel(p, warps, split);
      }));
    }
  }
  return candidates;
}

}  // namespace reprise
