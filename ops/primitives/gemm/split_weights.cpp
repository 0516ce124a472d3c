#include "ops/primitives/gemm/split_weights.h"

#include <algorithm>
#include <atomic>
#include <cmath>

#include "ops/device/split.h"
#include "ops/primitives/map/lanes.h"
#include "runtime/support/text.h"
#include "runtime/support/threads.h"

namespace reprise {
namespace {

constexpr int64_t kBlockK = 32;
constexpr int64_t kGrainElements = 1 << 17;
constexpr int64_t kSpareRoots = 256;  // a tile may reach past the last column

/// B inside its constant: `n` contiguous rows, in `groups` that each meet their own inputs.
struct Rows {
  int64_t offset, pitch, n, k, groups;
  int64_t channels;  // the K of one tap

  std::span<const float> row(const Tensor& tensor, int64_t index) const {
    return {tensor.data_as<float>() + offset + index * pitch, static_cast<size_t>(k)};
  }
  /// Where a row's group starts in a table of [groups, k].
  int64_t group_start(int64_t index) const { return index / (n / groups) * k; }
  int64_t grain() const { return ceil_div(kGrainElements, k); }
};

std::string to_string(const Rows& b) {
  return text("{} {} {} {} {} {}", b.offset, b.pitch, b.n, b.k, b.groups, b.channels);
}

Rows rows_of(const Problem& problem) {
  const Operand& b = problem.step.inputs[1];
  const auto* conv = std::get_if<Conv>(&problem.step.attributes);
  const int64_t n = b.dim(0).hint();
  return {b.offset.hint(),
          b.stride(0).hint(),
          n,
          product(b.shape).hint() / n,
          conv != nullptr ? conv->groups : 1,
          b.dim(-1).hint()};
}

struct Scales {
  std::vector<float> by_row;
  std::vector<float> by_k;  // [groups, k]; 0 where all weights are, and none above 1
  bool is_accurate = false, has_k_scales = false;
};

/// As bits, which order as magnitudes do, with NaN last, and which the compiler vectorises.
int32_t magnitude_bits(float x) { return bits_as<int32_t>(x) & INT32_MAX; }

/// Fills by_row, and by_k with the greatest scaled weights. Returns whether all are finite.
bool measure(const Rows& b, const Tensor& tensor, Scales& scales) {
  std::atomic<bool> is_finite = true;
  std::mutex mutex;
  parallel_for(b.n, b.grain(), [&](int64_t begin, int64_t end) {
    std::vector<float> by_k(scales.by_k.size());
    for (int64_t index = begin; index < end; ++index) {
      const std::span<const float> row = b.row(tensor, index);
      int32_t greatest = 0;
      for (const float weight : row) greatest = std::max(greatest, magnitude_bits(weight));
      if (!std::isfinite(bits_as<float>(greatest))) is_finite = false;
      const float scale = scales.by_row[index] = scale_for(bits_as<float>(greatest));
      float* own = by_k.data() + b.group_start(index);
      for (size_t k = 0; k < row.size(); ++k) {
        const float scaled = std::abs(row[k]) * scale;
        own[k] = std::max(own[k], row[k] == 0 ? 0 : std::max(scaled, 0x1p-126F));
      }
    }
    const std::scoped_lock lock(mutex);
    std::ranges::transform(by_k, scales.by_k, scales.by_k.begin(), std::ranges::max);
  });
  return is_finite;
}

/// How many of some weights count, and how many of those are 0, or under 2⁻¹² of their neighbours.
struct Census {
  int64_t live = 0, zero = 0, negligible = 0;
};

/// It leaves out the inputs that no row reads, and the taps that a transposed convolution lacks.
Census take_census(const Rows& b, std::span<const float> row, const float* by_k, float scale) {
  constexpr int64_t kLeastChannels = 16;
  const int64_t run = b.channels < kLeastChannels ? b.k : b.channels;
  Census all;
  for (int64_t first = 0; first < b.k; first += run) {
    int32_t live = 0;
    int32_t zero = 0;
    int32_t negligible = 0;
    for (int64_t k = first; k < first + run; ++k) {
      live += by_k[k] > 0 ? 1 : 0;
      zero += by_k[k] > 0 && row[k] == 0 ? 1 : 0;
      negligible += std::abs(row[k]) * scale < by_k[k] / 4 ? 1 : 0;
    }
    if (zero < live) all = {all.live + live, all.zero + zero, all.negligible + negligible};
  }
  return all;
}

/// A split keeps a sum accurate against the greatest input of its row. That is not enough where a
/// column leaves many inputs out, as a filter bank's or a selection's does. Integers are index
/// arithmetic, which must be exact. One such row decides, since B may be several GEMMs' weights.
bool is_dense_and_real(const Rows& b, const Tensor& tensor, const Scales& scales) {
  const auto is_integer = [](float x) { return x == std::rint(x) && std::abs(x) <= 0x1p24F; };
  std::atomic<int64_t> live = 0;
  std::atomic<int64_t> negligible = 0;
  std::atomic<bool> has_odd_row = false;
  parallel_for(b.n, b.grain(), [&](int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) {
      if (scales.by_row[index] == kGreatestScale) continue;
      const std::span<const float> row = b.row(tensor, index);
      const Census census =
          take_census(b, row, scales.by_k.data() + b.group_start(index), scales.by_row[index]);
      live += census.live;
      negligible += census.negligible;
      if (2 * census.zero >= census.live || std::ranges::all_of(row, is_integer))
        has_odd_row = true;
    }
  });
  return !has_odd_row && 4 * negligible < live;
}

Scales find_scales(const Rows& b, const Tensor& tensor) {
  constexpr float kLeastKScale = 0x1p-120F;
  constexpr float kHarmlessKScale = 0x1p-6F;
  Scales scales{std::vector<float>(b.n), std::vector<float>(b.groups * b.k)};
  if (!measure(b, tensor, scales)) return scales;
  for (float& scale : scales.by_k) {
    if (scale > 0) scale = inverse(scale_for(scale));
    if (scale > 0 && scale < kLeastKScale) return scales;
    scales.has_k_scales |= scale < kHarmlessKScale;
  }
  scales.is_accurate = is_dense_and_real(b, tensor, scales);
  if (!scales.has_k_scales) std::ranges::fill(scales.by_k, 1.0F);
  return scales;
}

const Constant& constant_of(const Problem& problem) {
  return *problem.buffers[problem.step.inputs[1].buffer].constant;
}

std::shared_ptr<const Scales> scales_of(const Problem& problem) {
  const Constant& weights = constant_of(problem);
  const Rows b = rows_of(problem);
  return weights.derived<Scales>(text("scales {}", b), [&] {
    return std::make_shared<Scales>(find_scales(b, weights.make()));
  });
}

/// One float32 tensor: the split rows, the scales of k for each group, and the rows' inverse roots.
struct Packing {
  Rows b;
  int64_t run;

  int64_t length() const { return b.k / run * round_up(run, kBlockK); }
  int64_t k_scales() const { return b.n * length(); }
  int64_t roots() const { return k_scales() + b.groups * length(); }
  int64_t count() const { return roots() + b.n + kSpareRoots; }

  /// The padding stays as it is.
  void spread(const float* from, float* to) const {
    for (int64_t k = 0; k < b.k; k += run, to += round_up(run, kBlockK))
      std::copy_n(from + k, run, to);
  }
};

/// `row` is scaled, and whole K tiles.
void split_row(std::span<const float> row, std::vector<float>& scratch, std::byte* to) {
  // Each K tile twice. The halves are hi, and what is left to round once it is taken off.
  const auto count = 2 * std::ssize(row);
  scratch.resize(2 * count);
  float* both = scratch.data();
  float* rounded = both + count;
  for (size_t tile = 0; tile < row.size(); tile += kBlockK) {
    for (size_t at = 0; at < kBlockK; at += 2) {
      const float* pair = &row[tile + at % 8 * 4 + at / 8 * 2];
      for (const size_t half : {0, 1}) std::copy_n(pair, 2, both + 2 * tile + half * kBlockK + at);
    }
  }
  store_lanes(DType::kFloat32, both, DType::kFloat16, to, count);
  load_lanes(DType::kFloat16, to, 1, rounded, count);
  for (int64_t lo = kBlockK; lo < count; lo += 2 * kBlockK) {
    for (int64_t i = lo; i < lo + kBlockK; ++i) both[i] -= rounded[i];
  }
  store_lanes(DType::kFloat32, both, DType::kFloat16, to, count);
}

Tensor pack(const Packing& packing, const Tensor& tensor, const Scales& scales) {
  const Rows& b = packing.b;
  Tensor packed(DType::kFloat32, {packing.count()});
  auto* out = packed.data_as<float>();
  std::fill(out + packing.k_scales(), out + packing.count(), 0.0F);
  for (int64_t group = 0; group < b.groups; ++group)
    packing.spread(&scales.by_k[group * b.k], out + packing.k_scales() + group * packing.length());
  std::ranges::transform(scales.by_row, out + packing.roots(), inverse_root);

  std::vector<float> boosts;
  for (const float scale : scales.by_k) boosts.push_back(scale > 0 ? inverse(scale) : 0);
  parallel_for(b.n, b.grain(), [&](int64_t begin, int64_t end) {
    std::vector<float> scaled(b.k);
    std::vector<float> padded(packing.length());
    std::vector<float> scratch;
    for (int64_t index = begin; index < end; ++index) {
      const std::span<const float> row = b.row(tensor, index);
      const float* boost = boosts.data() + b.group_start(index);
      const float scale = scales.by_row[index];
      for (size_t k = 0; k < row.size(); ++k) {
        // A weight keeps a hi, since an infinite input would turn a zero there into NaN.
        const float size = std::max(std::abs(row[k]) * scale * boost[k], 0x1p-24F);
        scaled[k] = std::copysign(row[k] == 0 ? 0 : size, row[k]);
      }
      packing.spread(scaled.data(), padded.data());
      split_row(padded, scratch, packed.data() + index * packing.length() * sizeof(float));
    }
  });
  return packed;
}

}  // namespace

bool splits(const Problem& problem) {
  constexpr int64_t kLeastN = 16;
  constexpr int64_t kLeastWeights = 1 << 12;
  const Operand& b = problem.step.inputs[1];
  if (b.dtype != DType::kFloat32 || math_of(problem.step.attributes) != Math::kDefault ||
      !problem.is_constant(b) || !is_static(b.shape) || !b.offset.is_constant() ||
      b.merged_stride(1, b.rank()) != 1 ||
      (b.rank() > 2 && !std::holds_alternative<Conv>(problem.step.attributes)))
    return false;
  const Rows rows = rows_of(problem);
  // M has no say, or variants would hold the weights in two forms.
  return rows.k >= kBlockK && rows.k <= INT32_MAX && rows.n / rows.groups >= kLeastN &&
         rows.n * rows.k >= kLeastWeights && scales_of(problem)->is_accurate;
}

Operand write_split_weights(KernelWriter& writer, const Problem& problem, int64_t run) {
  const Rows b = rows_of(problem);
  const Packing packing{b, run % kBlockK == 0 ? b.k : run};
  const std::shared_ptr<const Scales> scales = scales_of(problem);
  const Constant& weights = constant_of(problem);
  const ConstantPtr packed = weights.derived<Constant>(text("split {} {}", b, packing.run), [&] {
    return std::make_shared<Constant>(
        DType::kFloat32, Dims{packing.count()},
        [packing, scales, make = weights.make] { return pack(packing, make(), *scales); });
  });
  const int buffer = problem.packed_weights(packed);
  constexpr int64_t kBytes = sizeof(float);
  writer.flag("kHasKScales", scales->has_k_scales);
  writer.pointer("k_scales", "const float", {buffer, packing.k_scales() * kBytes});
  writer.pointer("column_roots", "const float", {buffer, packing.roots() * kBytes});
  return Operand::dense({DType::kFloat32, {b.n, packing.length()}}, buffer);
}

}  // namespace reprise
