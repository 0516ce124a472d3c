#include "ops/primitives/gemm/hopper.h"

#include "ops/primitives/gemm/gated.h"
#include "ops/primitives/gemm/split_weights.h"
#include "ops/primitives/gemm/tiling.h"
#include "ops/primitives/gemv/cuda.h"
#include "ops/primitives/map/quantisers.h"
#include "runtime/support/text.h"

namespace reprise {
namespace {

const Mma* mma_of(const Problem& problem) {
  return find_mma(problem.step.inputs[0].dtype, math_of(problem.step.attributes));
}

bool is_gated(const Problem& problem) { return epilogue_of(problem.step.attributes)->is_gated(); }

const Unpack* packing_of(const Problem& problem) {
  const auto* gemv = std::get_if<Gemv>(&problem.step.attributes);
  return gemv != nullptr && gemv->packing ? &*gemv->packing : nullptr;
}

/// TMA is slow to fill a row with zeros, and codes often leave half of one empty.
int64_t tile_k(const Problem& problem, const SourceOfA& source) {
  if (!is_quantised(problem.step.inputs[0].dtype) || source.channels > 64) return block_k(problem);
  return source.channels > 32 ? 64 : 32;
}

int64_t k_tiles_of(const Problem& problem, const SourceOfA& source) {
  return ceil_div(source.channels, block_k(problem)) *
         (source.window ? source.window->width * source.window->height : 1);
}

Size rows_of(const Problem& problem) {
  const Shape& shape = problem.step.outputs[0].shape;
  return product(std::span(shape).first(shape.size() - 1));
}

int64_t steps_of(const Formula& formula) {
  int64_t steps = 0;
  for (const Formula::Term& term : with_quantisers(formula).value_or(formula).terms) {
    const bool is_dear = term.fn >= Fn::kSqrt && term.fn <= Fn::kGelu;
    const bool is_quick = term.fn == Fn::kSigmoid && is_half_width(term.dtype);
    if (!term.arguments.empty()) steps += is_quick ? 4 : is_dear ? 12 : 1;
  }
  return steps;
}

GemmSizes sizes_of(const Problem& problem, const SourceOfA& source) {
  const Operand& out = problem.step.outputs[0];
  GemmSizes sizes{problem.estimate(rows_of(problem)),
                  problem.step.inputs[1].dim(0).hint(),
                  k_tiles_of(problem, source),
                  1,
                  false,
                  source.window.has_value(),
                  mma_of(problem)->terms > 1,
                  is_quantised(mma_of(problem)->dtype),
                  mma_of(problem)->dtype == DType::kFloat8E4M3FN,
                  tile_k(problem, source) < block_k(problem)};
  const Formula& epilogue = *epilogue_of(problem.step.attributes);
  for (const Formula::Term& term : epilogue.terms) {
    if (term.fn != Fn::kInput) continue;
    const Operand& x = problem.step.inputs[term.integer];
    sizes.reads_cells |= x.merged_stride(0, out.rank() - 1) != 0 && x.stride(-1) != 0;
  }
  sizes.epilogue_steps += steps_of(epilogue);
  if (const Formula* copy = copy_of(problem.step.attributes))
    sizes.epilogue_steps += steps_of(*copy);
  if (is_gated(problem)) sizes.epilogue_steps /= 2;
  if (const Unpack* packing = packing_of(problem))
    sizes.chunk_row_bytes = kKTileBytes + (packing->has_zeros ? 2 : 1) * Unpack::kPieceBytes;
  return sizes;
}

/// B's rows in the order that tile.cuh explains.
TensorMap weights_map(const Problem& problem, const Operand& b, int64_t width, int64_t box_k,
                      const Tiling& tiling) {
  const Size& pitch = b.stride(0);
  const int64_t n = b.dim(0).hint();
  const int64_t k = product(b.shape).hint() / n;
  const int64_t pairs = width / 2 / tiling.multicast();
  if (is_gated(problem)) {
    return {problem.address(b),
            {k, 2, n / 2 / width, 2, width / 2},
            {pitch, width * pitch, n / 2 * pitch, 2 * pitch},
            {box_k, 2, tiling.block_n / 2 / width, 2, pairs}};
  }
  return {problem.address(b),
          {k, 2, n / width, width / 2},
          {pitch, width * pitch, 2 * pitch},
          {box_k, 2, tiling.block_n / width, pairs}};
}

/// What tile.cuh needs.
void write_tile(KernelWriter& writer, const Problem& problem, const Tiling& tiling,
                SourceOfA source) {
  const Operand& out = problem.step.outputs[0];
  // One store of a quad should fill whole sectors.
  const bool has_short_vectors =
      tiling.kind == Tiling::Kind::kSmallM ||
      std::max(size_of(out.dtype), size_of(problem.step.inputs[0].dtype)) > 2;
  const Frame frame{out.shape, out.rank() - 1, has_short_vectors ? 4 : 8};
  writer.mma("Mma", *mma_of(problem), tiling.block_n);
  writer.constant("kBlockM", tiling.block_m);
  writer.constant("kBlockN", tiling.block_n);
  writer.constant("kBlockK", tile_k(problem, source));
  writer.constant("kKTiles", k_tiles_of(problem, source));
  writer.constant("kPromotionTiles", promotion_tiles(tiling, sizes_of(problem, source)));
  writer.flag("kGated", is_gated(problem));
  writer.flag("kIsConv", source.window.has_value());
  declare_window(writer, source.window.value_or(Window{1, 1}));
  writer.constant("kChannels", source.channels);
  writer.constant("kGroupN", source.group_n);
  writer.size("out_height", source.window ? out.dim(1) : 1);
  writer.size("out_width", source.window ? out.dim(2) : 1);
  writer.next_weights();
  writer.size("m", frame.rows());
  writer.size("n", frame.columns());
  writer.output_rows(out);
  writer.formula("Epilogue", *epilogue_of(problem.step.attributes), frame);
  writer.last_result(frame);

  // The split of float32 reads every row of a tile.
  const bool is_fixed = frame.rows().is_constant() && mma_of(problem)->terms == 1;
  const int64_t loaded_rows = std::min(tiling.block_m, is_fixed ? frame.rows().hint() : INT64_MAX);
  writer.constant("kLoadedRows", loaded_rows);
  source.map.box = {tile_k(problem, source), loaded_rows};
  if (source.map.im2col) source.map.im2col->pixels = loaded_rows;
  if (packing_of(problem) != nullptr) {
    write_weight_chunks(writer, problem, DType::kFloat16);
    writer.constant("kChunkStages", tiling.chunk_stages);
    for (int map = 0; map < 2; ++map) writer.tensor_map(source.map);  // B's is not read
    return;
  }
  const Operand b = mma_of(problem)->terms > 1
                        ? write_split_weights(writer, problem, source.channels)
                        : problem.step.inputs[1];
  for (TensorMap map :
       {source.map, weights_map(problem, b, frame.width, source.map.box[0], tiling)}) {
    map.dtype = b.dtype;
    map.rounds_to_tf32 = mma_of(problem)->math == Math::kTf32;
    writer.tensor_map(map);
  }
}

KernelLaunch gemm_kernel(const Problem& problem, const Tiling& tiling, const SourceOfA& source) {
  const Operand& b = problem.step.inputs[1];
  const GemmSizes sizes = sizes_of(problem, source);
  const Size m = rows_of(problem);
  const int64_t across = ceil_div(sizes.n, tiling.block_n);
  KernelWriter writer(problem);
  write_tile(writer, problem, tiling, source);
  writer.constant("kSplitK", tiling.split_k());
  writer.constant("kSharedBytes", tiling.shared_bytes(sizes.k_tiles));
  writer.flag("kWeightsAreConstant", has_constant_weights(problem));

  KernelLaunch launch;
  if (tiling.kind == Tiling::Kind::kSmallM) {
    writer.constant("kConsumers", tiling.consumers);
    writer.constant("kStagesA", tiling.stages_a);
    writer.constant("kStagesB", tiling.stages_b);
    launch = writer.finish("gemm/device/small_m.cu", "SmallMGemm");
    launch.spread_bytes = problem.target.spread_bytes();
    launch.grid = {ceil_div(m, tiling.block_m) * tiling.cluster, across, 1};
    launch.threads = 128 * tiling.consumers + 32;
  } else {
    writer.constant("kStages", tiling.stages_a);
    writer.flag("kPingPong", tiling.kind == Tiling::Kind::kPingPong);
    writer.flag("kPacked", packing_of(problem) != nullptr);
    writer.flag("kMulticast", tiling.multicast() > 1);
    writer.flag("kWeightsAreLarge",
                product(b.shape).hint() * size_of(b.dtype) > 2 * kPrefetchedBytes);
    launch = writer.finish("gemm/device/persistent.cu", "PersistentGemm");
    launch.grid[0] = ceil_div(m, tiling.block_m * tiling.multicast()) * (across * tiling.cluster);
    if (tiling.split_k() == 1)
      launch.most_blocks = problem.target.multiprocessors / tiling.cluster * tiling.cluster;
    launch.threads = 384;
  }
  launch.cluster = tiling.cluster;
  launch.shared_bytes = tiling.shared_bytes(sizes.k_tiles);
  return launch;
}

}  // namespace

int64_t block_k(const Problem& problem) {
  return kKTileBytes / size_of(problem.step.inputs[0].dtype);
}

void declare_window(KernelWriter& writer, const Window& w) {
  writer.declare(text("static constexpr Window kWindow{{{}, {}, {}, {}, {}, {}, {}, {}}};\n",
                      w.width, w.height, w.stride_x, w.stride_y, w.dilation_x, w.dilation_y,
                      w.pad_x, w.pad_y));
}

bool suits_hopper_gemm(const Problem& problem) {
  constexpr int64_t kMostN = 16 * 65535;  // the narrowest tile, and the limit of a grid
  constexpr int64_t kMostM = 1 << 30;
  const Operand& b = problem.step.inputs[1];
  const Mma* mma = mma_of(problem);
  const int64_t vector = 16 / size_of(b.dtype);
  return problem.target.has_wgmma && mma != nullptr && is_static(b.shape) &&
         b.dim(0).is_multiple_of(std::min<int64_t>(vector, 8)) && b.dim(0).hint() <= kMostN &&
         problem.is_at_most(rows_of(problem), kMostM) &&
         (mma->terms > 1 ? splits(problem) : b.is_aligned_along(-1, vector));
}

std::vector<Candidate> hopper_gemm_candidates(const Problem& problem,
                                              SourceOfA (*source_of)(const Problem&)) {
  std::vector<Candidate> candidates;
  const SourceOfA source = source_of(problem);
  // A split would pad each tap's few channels to a whole K tile, weights and all.
  if (mma_of(problem)->terms > 1 && 2 * source.channels <= block_k(problem)) return {};
  for (const Tiling& tiling : rank_tilings(sizes_of(problem, source), problem.target)) {
    if (source.group_n % tiling.block_n != 0) continue;
    const Candidate candidate = own_kernel(
        to_string(tiling),
        [tiling, source_of](const Problem& p) { return gemm_kernel(p, tiling, source_of(p)); });
    // The persistent kernel gates whole bands.
    if (!is_gated(problem) || (tiling.kind != Tiling::Kind::kSmallM && tiling.block_n % 64 == 0)) {
      candidates.push_back(candidate);
    } else if (tiling.kind == Tiling::Kind::kSmallM) {
      candidates.push_back(gated_afterwards(candidate));
    }
  }
  return candidates;
}

}  // namespace reprise
