#include "ops/primitives/gemm/hopper.h"

#include "ops/codegen/kernel_writer.h"
#include "ops/codegen/wgmma.h"
#include "ops/primitives/gemm/pairs.h"
#include "ops/primitives/gemm/tiling.h"
#include "runtime/support/text.h"

namespace reprise {
namespace {

constexpr int64_t kPrefetchedBytes = 12 << 20;  // a quarter of the L2 cache

bool is_paired(const Problem& problem) { return epilogue_of(problem.step.attributes)->is_paired(); }

int64_t slices_of(const RowSource& source) {
  return ceil_div(source.channels, kSliceDepth) *
         (source.window ? source.window->width * source.window->height : 1);
}

ProductSizes sizes_of(const Problem& problem, const RowSource& source) {
  const Operand& out = problem.step.outputs[0];
  ProductSizes sizes{problem.value(product(out.shape)) / out.dim(-1).hint(),
                     problem.step.inputs[1].dim(0).hint(),
                     slices_of(source),
                     1,
                     false,
                     source.window.has_value()};
  for (const Formula::Term& term : epilogue_of(problem.step.attributes)->terms) {
    sizes.reads_cells |= term.fn == Fn::kInput &&
                         problem.step.inputs[term.integer].merged_stride(0, out.rank() - 1) != 0;
    const bool is_dear = term.fn >= Fn::kSqrt && term.fn <= Fn::kGelu;
    const bool is_quick = term.fn == Fn::kSigmoid && is_half_width(term.dtype);
    if (!term.arguments.empty()) sizes.epilogue_steps += is_quick ? 4 : is_dear ? 12 : 1;
  }
  if (is_paired(problem)) sizes.epilogue_steps /= 2;
  return sizes;
}

/// B's rows in the order that tile.cuh explains.
TensorMap weights_map(const Problem& problem, int64_t width, int64_t tile_columns,
                      int64_t fetchers) {
  const Operand& b = problem.step.inputs[1];
  const int64_t pitch = problem.value(b.stride(0));
  const int64_t columns = b.dim(0).hint();
  const int64_t depth = product(b.shape).hint() / columns;
  if (is_paired(problem)) {
    return {problem.address(b),
            {depth, 2, columns / 2 / width, 2, width / 2},
            {pitch, width * pitch, columns / 2 * pitch, 2 * pitch},
            {kSliceDepth, 2, tile_columns / 2 / width, 2, width / 2 / fetchers}};
  }
  return {problem.address(b),
          {depth, 2, columns / width, width / 2},
          {pitch, width * pitch, 2 * pitch},
          {kSliceDepth, 2, tile_columns / width, width / 2 / fetchers}};
}

void declare_rows(KernelWriter& writer, const RowSource& source, const Operand& out) {
  declare_window(writer, source.window.value_or(Window{1, 1}));
  writer.constant("kConvolves", source.window ? 1 : 0);
  writer.size("out_height", source.window ? out.dim(1) : 1);
  writer.size("out_width", source.window ? out.dim(2) : 1);
  writer.constant("kGroupColumns", source.group_columns);
  writer.constant("kChannels", source.channels);
  writer.constant("kSlicesPerTap", ceil_div(source.channels, kSliceDepth));
  writer.constant("kSlices", slices_of(source));
}

KernelLaunch product_kernel(const Problem& problem, const Tiling& tiling, RowSource source) {
  const bool narrow = tiling.kind == Tiling::Kind::kNarrow;
  const Operand& out = problem.step.outputs[0];
  // One store of a quad should fill whole sectors.
  const Frame frame{out.shape, out.rank() - 1, narrow || size_of(out.dtype) > 2 ? 4 : 8};
  const int64_t shared_bytes = tiling.shared_bytes(slices_of(source));

  KernelWriter writer(problem);
  writer.constant("kTileRows", tiling.rows);
  writer.constant("kTileColumns", tiling.columns);
  writer.constant("kSharedBytes", shared_bytes);
  writer.constant("kPaired", is_paired(problem) ? 1 : 0);
  writer.constant("kWeightsAreConstant", problem.is_constant(problem.step.inputs[1]) ? 1 : 0);
  writer.constant("kSplit", tiling.split());
  if (narrow) {
    writer.constant("kStagesA", tiling.stages_a);
    writer.constant("kStagesB", tiling.stages_b);
  } else {
    writer.constant("kTakesTurns", tiling.kind == Tiling::Kind::kTakesTurns ? 1 : 0);
    writer.constant("kPair", tiling.sharers() - 1);
    writer.constant("kStages", tiling.stages_a);
    const int64_t weight_bytes = product(problem.step.inputs[1].shape).hint() * 2;
    writer.constant("kWeightsAreLarge", weight_bytes > 2 * kPrefetchedBytes ? 1 : 0);
  }
  declare_rows(writer, source, out);
  writer.next_weights(kPrefetchedBytes);
  writer.declare(wgmma_from_shared("wgmma", problem.step.inputs[0].dtype, tiling.columns));
  writer.size("rows", frame.rows());
  writer.size("columns", frame.columns());
  writer.output("out", out);
  writer.formula("Epilogue", *epilogue_of(problem.step.attributes), frame);

  KernelLaunch launch = narrow
                            ? writer.finish("ops/primitives/gemm/device/narrow.cu", "gemm_narrow")
                            : writer.finish("ops/primitives/gemm/device/wide.cu", "gemm_wide");
  const int64_t down = ceil_div(problem.value(frame.rows()), tiling.rows);
  const int64_t across = ceil_div(problem.step.inputs[1].dim(0).hint(), tiling.columns);
  if (narrow) {
    launch.grid = {down * tiling.cluster, across, 1};
  } else if (tiling.split() > 1) {
    launch.grid[0] = down * across * tiling.split();
  } else {
    launch.grid[0] = std::min(ceil_div(down, tiling.cluster) * across,
                              problem.target.multiprocessors / tiling.cluster) *
                     tiling.cluster;
  }
  launch.threads = narrow ? 160 : 384;
  launch.cluster = tiling.cluster;
  launch.shared_bytes = shared_bytes;
  source.map.box = {kSliceDepth, tiling.rows};
  if (source.map.im2col) source.map.im2col->pixels = tiling.rows;
  launch.tensor_maps = {source.map,
                        weights_map(problem, frame.width, tiling.columns, tiling.sharers())};
  return launch;
}

}  // namespace

void declare_window(KernelWriter& writer, const Window& w) {
  writer.include("ops/primitives/gemm/device/window.h");
  writer.declare(text("constexpr Window kWindow{{{}, {}, {}, {}, {}, {}, {}, {}}};\n", w.width,
                      w.height, w.stride_x, w.stride_y, w.dilation_x, w.dilation_y, w.pad_x,
                      w.pad_y));
}

bool suits_hopper_product(const Problem& problem) {
  constexpr int64_t kMostColumns = 16 * 65535;  // the narrowest tile, and the limit of a grid
  constexpr int64_t kMostRows = 1 << 30;
  const Operand& b = problem.step.inputs[1];
  const Operand& out = problem.step.outputs[0];
  return problem.target.has_wgmma && is_half_width(b.dtype) && is_static(b.shape) &&
         b.is_aligned_along(-1, 8) && b.dim(0).is_multiple_of(8) &&
         b.dim(0).hint() <= kMostColumns &&
         problem.value(product(out.shape)) / b.dim(0).hint() <= kMostRows;
}

std::vector<Candidate> hopper_product_candidates(const Problem& problem,
                                                 RowSource (*rows_of)(const Problem&)) {
  std::vector<Candidate> candidates;
  const RowSource source = rows_of(problem);
  for (const Tiling& tiling :
       rank_tilings(sizes_of(problem, source), problem.target.multiprocessors)) {
    if (source.group_columns % tiling.columns != 0) continue;
    const Candidate candidate = own_kernel(to_string(tiling), [tiling, rows_of](const Problem& p) {
      return product_kernel(p, tiling, rows_of(p));
    });
    // The wide kernel pairs whole bands.
    if (!is_paired(problem) || (tiling.kind != Tiling::Kind::kNarrow && tiling.columns % 64 == 0)) {
      candidates.push_back(candidate);
    } else if (tiling.kind == Tiling::Kind::kNarrow) {
      candidates.push_back(paired_afterwards(candidate));
    }
  }
  return candidates;
}

}  // namespace reprise
