#include "ops/primitives/attention/cuda.h"

#include <algorithm>
#include <bit>

#include "ops/primitives/primitives.h"
#include "runtime/support/text.h"

namespace reprise {
namespace {

constexpr int64_t kQueries = 64;
constexpr int64_t kLongQueries = 3 * kQueries;
constexpr int64_t kThreads = 128;

int64_t head_size(const Problem& problem) { return problem.step.inputs[0].dim(3).hint(); }

bool is_packed(const Problem& problem) {
  return problem.as<Attention>().has(Attention::kSpans, problem.step.inputs.size());
}

/// The batch, the heads and the rows of Q or K, as they are before any packing.
Shape unpacked(const Problem& problem, int slot) {
  Shape shape = problem.step.inputs[slot].shape;
  if (!is_packed(problem)) return shape;
  const Operand& bias = problem.step.inputs[Attention::kBias];
  return {bias.dim(0), shape[1], bias.dim(2)};
}

void write_spans(KernelWriter& writer, const Problem& problem) {
  writer.flag("kPacked", is_packed(problem));
  if (is_packed(problem)) writer.input("spans", problem.step.inputs[Attention::kSpans]);
}

Size count_pieces(const Problem& problem, int64_t queries = kQueries) {
  const Shape q = unpacked(problem, 0);
  return q[0] * q[1] * ceil_div(q[2], queries);
}

int64_t estimate_pieces(const Problem& problem, int64_t queries = kQueries) {
  return problem.estimate(count_pieces(problem, queries));
}

/// What online_softmax.cuh needs.
KernelWriter start_kernel(const Problem& problem, int64_t queries, int64_t keys,
                          int64_t shared_bytes) {
  const auto& attention = problem.as<Attention>();
  const std::vector<Operand>& inputs = problem.step.inputs;
  const Operand& q = inputs[0];
  const bool has_bias = attention.has(Attention::kBias, inputs.size());
  KernelWriter writer(problem);
  writer.alias("Element", q.dtype);
  writer.constant("kHeadDim", head_size(problem));
  writer.constant("kBlockM", queries);
  writer.constant("kBlockN", keys);
  writer.constant("kSharedBytes", shared_bytes);
  writer.flag("kCausal", attention.causal_offset.has_value());
  write_zero_rows(writer, attention.zero_rows);
  writer.flag("kBiasByKey", has_bias && inputs[3].stride(2) == 0);
  writer.flag("kBiasByCell", has_bias && inputs[3].stride(2) != 0);
  // The greatest weight is then 1 only to the last bit of its score, which bfloat16's could make
  // large.
  const bool scales_late = !has_bias && attention.scale > 0 && q.dtype == DType::kFloat16;
  writer.flag("kScalesLate", scales_late);
  writer.size("heads", q.dim(1));
  writer.size("gqa_group", floor_div(q.dim(1), inputs[1].dim(1)));
  writer.size("queries", unpacked(problem, 0)[2]);
  writer.size("keys", unpacked(problem, 1)[2]);
  writer.size("causal_offset", attention.causal_offset.value_or(0));
  writer.number("pieces", count_pieces(problem, queries));
  writer.real("scale", attention.scale);
  writer.output("out", problem.step.outputs[0]);
  writer.last_result({problem.step.outputs[0].shape, 3, q.dtype == DType::kFloat32 ? 2 : 4});
  write_bias(writer, has_bias ? &inputs[3] : nullptr);
  write_spans(writer, problem);
  write_softcap(writer, attention.softcap, attention.scale);
  write_sinks(writer, attention.has_sinks ? &inputs.back() : nullptr);
  return writer;
}

void write_heads(KernelWriter& writer, const Problem& problem, std::initializer_list<int> slots) {
  for (const int slot : slots) {
    const Operand& x = problem.step.inputs[slot];
    const std::string name(1, "qkv"[slot]);
    writer.input(name, x);
    writer.size(name + "_batch", x.stride(0));
    writer.size(name + "_head", x.stride(1));
    writer.size(name + "_row", x.stride(2));
  }
}

/// The tiles of split_tile.cuh.
struct SplitTiles {
  int64_t padded_dim, keys;

  explicit SplitTiles(const Problem& problem)
      : padded_dim(std::max<int64_t>(32, std::bit_ceil<uint32_t>(head_size(problem)))),
        keys(padded_dim > 64 ? 32 : 64) {}
  int64_t floats() const { return 2 * keys * (padded_dim + 1); }
  int64_t shared_bytes(int64_t queries) const {
    return (queries * (padded_dim + 1) + 2 * (floats() + keys) + 4) * 4;
  }
};

KernelLaunch split_kv_kernel(const Problem& problem, const Operand& split) {
  constexpr int64_t kSplitThreads = 256;
  const SplitTiles tiles(problem);
  const Operand& k = problem.step.inputs[1];
  KernelWriter writer(problem);
  writer.constant("kThreads", kSplitThreads);
  writer.constant("kHeadDim", head_size(problem));
  writer.constant("kPaddedDim", tiles.padded_dim);
  writer.constant("kBlockN", tiles.keys);
  writer.size("kv_heads", k.dim(1));
  writer.size("keys", unpacked(problem, 1)[2]);
  write_spans(writer, problem);
  writer.pointer("split", "void", problem.address(split));
  write_heads(writer, problem, {1, 2});
  KernelLaunch launch = writer.finish("attention/device/split_kv.cu", "SplitKv");
  launch.grid = {split.dim(0), 2, 1};
  launch.threads = kSplitThreads;
  return launch;
}

KernelLaunch split_kernel(const Problem& problem, int64_t queries, const Operand& split) {
  const SplitTiles tiles(problem);
  const int64_t threads = 2 * queries;
  const bool uses_wgmma = problem.target.has_wgmma;
  const Mma& mma = *find_mma(DType::kFloat32);
  KernelWriter writer = start_kernel(problem, queries, tiles.keys, tiles.shared_bytes(queries));
  write_heads(writer, problem, {0});
  writer.pointer("split", "const void", problem.address(split));
  writer.constant("kPaddedDim", tiles.padded_dim);
  writer.constant("kMinBlocks",
                  tiles.shared_bytes(queries) <= problem.target.shared_bytes_for(2) ? 2 : 1);
  writer.flag("kUsesWgmma", uses_wgmma);
  writer.mma("QkMma", mma, uses_wgmma ? tiles.keys : 0);
  writer.mma("PvMma", mma, uses_wgmma ? std::min<int64_t>(tiles.padded_dim, 64) : 0);
  KernelLaunch launch = writer.finish("attention/device/flash_split.cu", "FlashSplit");
  launch.grid[0] = count_pieces(problem, queries);
  launch.threads = threads;
  launch.shared_bytes = tiles.shared_bytes(queries);
  return launch;
}

/// Large pieces load each key fewer times, but leave a small problem fewer blocks.
std::vector<Candidate> split_candidates(const Problem& problem) {
  const SplitTiles tiles(problem);
  const int64_t large = estimate_pieces(problem, 2 * kQueries);
  const bool favours_large =
      large > problem.target.multiprocessors && 2 * estimate_pieces(problem) >= 3 * large;
  std::vector<Candidate> candidates;
  for (const int64_t queries : favours_large ? Dims{128, 64} : Dims{64, 128}) {
    if (tiles.shared_bytes(queries) > problem.target.shared_bytes) continue;
    const std::string name = text("flash_split/{}", queries);
    candidates.push_back(
        {kOwnBackend, name, [=](const Problem& p) {
           const Shape k = unpacked(p, 1);
           const Operand split = p.scratch(
               {DType::kFloat32, {k[0] * k[1] * ceil_div(k[2], tiles.keys), tiles.floats()}});
           return std::vector<Launch>{{kOwnBackend, "split_kv", split_kv_kernel(p, split)},
                                      {kOwnBackend, name, split_kernel(p, queries, split)}};
         }});
  }
  return candidates;
}

KernelLaunch mma_kernel(const Problem& problem, int64_t keys) {
  const int64_t shared_bytes =
      (kQueries + 2 * keys) * (round_up(head_size(problem), 16) + 8) * 2 + keys * 4;
  KernelWriter writer = start_kernel(problem, kQueries, keys, shared_bytes);
  write_heads(writer, problem, {0, 1, 2});
  writer.mma("Mma", *find_mma(problem.step.inputs[0].dtype));
  KernelLaunch launch = writer.finish("attention/device/flash_mma.cu", "FlashMma");
  launch.grid[0] = count_pieces(problem);
  launch.threads = kThreads;
  launch.shared_bytes = shared_bytes;
  return launch;
}

TensorMap head_map(const Problem& problem, const Operand& x, int64_t rows) {
  TensorMap map{problem.address(x), {}, {}, {64, rows, 1, 1}};
  for (int axis = 3; axis >= 0; --axis) {
    map.sizes.push_back(x.dim(axis));
    if (axis < 3) map.strides.push_back(x.dim(axis) == 1 ? 8 : x.stride(axis));
  }
  return map;
}

int64_t panel_columns(const Problem& problem) { return head_size(problem) <= 32 ? 32 : 64; }

/// What wgmma_gemms.cuh needs.
void write_gemms(KernelWriter& writer, const Problem& problem, int64_t queries, int64_t keys) {
  const std::vector<Operand>& inputs = problem.step.inputs;
  writer.constant("kPanelColumns", panel_columns(problem));
  writer.mma("QkMma", *find_mma(inputs[0].dtype), keys);
  writer.mma("PvMma", *find_mma(inputs[0].dtype), panel_columns(problem));
  for (const int slot : {0, 1, 2})
    writer.tensor_map(head_map(problem, inputs[slot], slot == 0 ? queries : keys));
}

KernelLaunch wgmma_kernel(const Problem& problem, int64_t keys) {
  const int64_t panels = ceil_div(head_size(problem), 64);
  const int64_t shared_bytes = (kQueries + 2 * keys) * panels * 128 + 2 * keys * 4 + 16;
  const int64_t registers = keys / 2 + panels * panel_columns(problem) / 2 + 48;
  const int64_t resident = std::max<int64_t>(
      1, std::min(512 / registers, problem.target.shared_bytes / (shared_bytes + 1024)));
  KernelWriter writer = start_kernel(problem, kQueries, keys, shared_bytes);
  writer.constant("kMinBlocks", resident);
  write_gemms(writer, problem, kQueries, keys);
  KernelLaunch launch = writer.finish("attention/device/flash_wgmma.cu", "FlashWgmma");
  launch.grid[0] = count_pieces(problem);
  launch.most_blocks = resident * problem.target.multiprocessors;
  launch.threads = kThreads;
  launch.shared_bytes = shared_bytes;
  return launch;
}

KernelLaunch long_kernel(const Problem& problem) {
  constexpr int64_t kKeys = 128;
  constexpr int64_t kStages = 4;
  constexpr int64_t kSharedBytes =
      2 * (kLongQueries + kStages * kKeys) * 128 + kStages * (kKeys * 4 + 16) + 16;
  KernelWriter writer = start_kernel(problem, kLongQueries, kKeys, kSharedBytes);
  writer.constant("kStages", kStages);
  write_gemms(writer, problem, kLongQueries, kKeys);
  KernelLaunch launch = writer.finish("attention/device/flash_long.cu", "FlashLong");
  launch.grid[0] = count_pieces(problem, kLongQueries);
  launch.most_blocks = problem.target.multiprocessors;
  launch.shared_bytes = kSharedBytes;
  launch.threads = 4 * kThreads;
  return launch;
}

/// Whether small pieces would share multiprocessors, and the large ones take few more rounds.
bool favours_long_kernel(const Problem& problem) {
  constexpr int64_t kLeastKeys = 1024;
  const int64_t blocks = problem.target.multiprocessors;
  const int64_t pieces = estimate_pieces(problem, kLongQueries);
  return !problem.as<Attention>().causal_offset && estimate_pieces(problem) > blocks &&
         problem.estimate(problem.step.inputs[1].dim(2)) >= kLeastKeys &&
         9 * ceil_div(pieces, blocks) <= 10 * ceil_div(estimate_pieces(problem), 3 * blocks);
}

/// Keys in a tile, best guess first: the fewest padded keys, counting a fixed cost for each tile.
Dims rank_tile_keys(const Problem& problem) {
  constexpr int64_t kTileCost = 40;
  const int64_t keys = problem.estimate(problem.step.inputs[1].dim(2));
  Dims tiles = head_size(problem) > 128 ? Dims{64} : Dims{128, 112, 96, 80, 64};
  std::ranges::stable_sort(tiles, {},
                           [&](int64_t tile) { return ceil_div(keys, tile) * (tile + kTileCost); });
  return tiles;
}

}  // namespace

void write_zero_rows(KernelWriter& writer, ZeroRows rows) {
  writer.flag("kZeroMaskedRows", rows != ZeroRows::kNone);
  writer.flag("kZeroNanRows", rows == ZeroRows::kAllNan);
}

void write_softcap(KernelWriter& writer, double softcap, double scale) {
  writer.flag("kHasSoftcap", softcap != 0);
  if (softcap != 0) writer.real("softcap", softcap / scale);
}

void write_sinks(KernelWriter& writer, const Operand* sinks) {
  writer.flag("kHasSinks", sinks != nullptr);
  if (sinks != nullptr) writer.input("sinks", *sinks);
}

void write_bias(KernelWriter& writer, const Operand* bias) {
  bias != nullptr ? writer.input("bias", *bias) : writer.pointer("bias", "const float", {});
  int axis = 0;
  for (const char* name : {"bias_batch", "bias_head", "bias_query", "bias_key"})
    writer.size(name, bias != nullptr ? bias->stride(axis++) : 0);
}

std::vector<Candidate> attention_candidates(const Problem& problem) {
  if (problem.step.inputs[0].dtype == DType::kFloat32) return split_candidates(problem);
  std::vector<Candidate> candidates;
  // TMA would load the next sequence's rows too, and a NaN among them would spread.
  if (problem.target.has_wgmma && !is_packed(problem)) {
    for (const int64_t keys : rank_tile_keys(problem)) {
      candidates.push_back(own_kernel(text("flash_wgmma/{}", keys),
                                      [=](const Problem& p) { return wgmma_kernel(p, keys); }));
    }
    if (head_size(problem) <= 64) {
      candidates.insert(candidates.begin() + (favours_long_kernel(problem) ? 0 : 1),
                        own_kernel("flash_long", long_kernel));
    }
  }
  for (const int64_t keys : head_size(problem) > 128 ? Dims{32} : Dims{64, 128}) {
    candidates.push_back(own_kernel(text("flash_mma/{}", keys),
                                    [=](const Problem& p) { return mma_kernel(p, keys); }));
  }
  return candidates;
}

}  // namespace reprise
