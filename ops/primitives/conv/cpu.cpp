// Convolution on the CPU: a direct kernel if it is depthwise, and otherwise im2col for a few output
// positions at a time, and a GEMM.
#include "ops/primitives/cpu.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "ops/primitives/gemm/cpu_gemm.h"
#include "ops/primitives/gemm/int16_weights.h"
#include "ops/primitives/primitives.h"
#include "ops/primitives/vectorised.h"
#include "runtime/support/threads.h"

namespace reprise {
namespace {

/// Where the taps of each output position lie in the input.
template <class T>
class Windows {
 public:
  /// Taps in the padding read `channels` zeros.
  Windows(const Conv& conv, const Strided& x, const Dims& window, const Dims& out, int64_t channels)
      : x_(x.as<T>()), batch_stride_(x.strides[0]), zeros_(channels) {
    const size_t spatial = conv.strides.size();
    for (size_t index = 0; index < spatial; ++index) {
      Axis& axis = axes_[kAxes - spatial + index];
      axis = {x.shape[index + 1], x.strides[index + 1],
              out[index + 1],     conv.strides[index],
              conv.pads[index],   (window[index + 1] - 1) * conv.dilations[index]};
      for (const Tap& outer : std::exchange(taps_, {})) {
        for (int64_t shift = 0; shift <= axis.reach; shift += conv.dilations[index]) {
          Tap& tap = taps_.emplace_back(outer);
          tap.shifts[kAxes - spatial + index] = shift;
          tap.offset += shift * axis.stride;
        }
      }
    }
    if (conv.groups == 1 && conv.dilations.back() == 1) run_ = window[spatial];
  }

  /// Calls `visit(first tap, count, address)` for each run of taps that are neighbours in memory.
  template <class Visitor>
  void for_each_run(int64_t position, int64_t first_channel, const Visitor& visit) const {
    std::array<int64_t, kAxes> corner{};
    int64_t offset = first_channel;
    bool is_interior = true;
    for (int index = kAxes; index-- > 0; position /= axes_[index].outputs) {
      const Axis& axis = axes_[index];
      corner[index] = position % axis.outputs * axis.step - axis.pad;
      offset += corner[index] * axis.stride;
      is_interior &= corner[index] >= 0 && corner[index] + axis.reach < axis.size;
    }
    offset += position * batch_stride_;
    const int64_t run = is_interior ? run_ : 1;
    for (int64_t tap = 0; tap < std::ssize(taps_); tap += run) {
      bool is_inside = true;
      for (int index = 0; index < kAxes && !is_interior; ++index) {
        const int64_t at = corner[index] + taps_[tap].shifts[index];
        is_inside &= at >= 0 && at < axes_[index].size;
      }
      visit(tap, run, is_inside ? x_ + (offset + taps_[tap].offset) : zeros_.data());
    }
  }

 private:
  static constexpr int kAxes = 3;
  struct Axis {
    int64_t size = 1, stride = 0, outputs = 1, step = 1, pad = 0, reach = 0;
  };
  struct Tap {
    std::array<int64_t, kAxes> shifts{};
    int64_t offset = 0;
  };

  const T* x_;
  int64_t batch_stride_;
  std::vector<T> zeros_;
  std::array<Axis, kAxes> axes_;
  std::vector<Tap> taps_{Tap{}};
  int64_t run_ = 1;
};

template <class T>
void convolve_by_gemm(const Conv& conv, const Strided& x, const Strided& w, const Strided& out) {
  constexpr int64_t kBlockElements = (128 << 10) / sizeof(T);  // to stay in the L2 cache
  const int64_t channels = w.columns();
  const int64_t positions = out.rows();
  const int64_t n = w.shape[0] / conv.groups;
  const int64_t k = w.count() / w.shape[0];
  // Many filters are packed anew for each block, and need many positions to repay that.
  const int64_t most =
      std::clamp<int64_t>(round_up(std::max(kBlockElements / k, 2 * n), 48), 48, 384);
  const int64_t block = std::min(ceil_div(positions, thread_count()), most);
  const Windows<T> windows(conv, x, w.shape, out.shape, channels);
  parallel_for(ceil_div(positions, block), 1, [&](int64_t begin, int64_t end) {
    std::vector<T> rows(block * k);
    for (int64_t first = begin * block; first < std::min(end * block, positions); first += block) {
      const int64_t m = std::min(block, positions - first);
      for (int64_t group = 0; group < conv.groups; ++group) {
        for (int64_t i = 0; i < m; ++i) {
          windows.for_each_run(first + i, group * channels,
                               [&](int64_t tap, int64_t count, const T* from) {
                                 std::copy_n(from, count * channels, &rows[i * k + tap * channels]);
                               });
        }
        multiply<T>({{rows.data(), k, 1},
                     {w.as<T>() + group * n * k, k, 1},
                     out.as<GemmResult<T>>() + first * out.columns() + group * n,
                     out.columns(),
                     m,
                     n,
                     k});
      }
    }
  });
}

/// Sums kCount vectors of kWidth channels at a time from `channel` on, and returns the first
/// channel that is left.
template <int kCount, int kWidth, class T>
int64_t sum_channels(std::span<const T* const> taps, const T* weights, int64_t channel,
                     int64_t channels, T* out) {
  using Lanes [[gnu::vector_size(kWidth * sizeof(T))]] = T;
  for (; channel + kCount * kWidth <= channels; channel += kCount * kWidth) {
    Lanes sums[kCount] = {};
    for (size_t tap = 0; tap < taps.size(); ++tap) {
      for (int i = 0; i < kCount; ++i) {
        Lanes x;
        Lanes w;
        std::memcpy(&x, taps[tap] + channel + i * kWidth, sizeof x);
        std::memcpy(&w, weights + tap * channels + channel + i * kWidth, sizeof w);
        sums[i] += x * w;
      }
    }
    for (int i = 0; i < kCount; ++i)
      std::memcpy(out + channel + i * kWidth, &sums[i], sizeof(Lanes));
  }
  return channel;
}

/// One position of a depthwise convolution, for weights [taps, channels].
template <class T>
RP_VECTORISED()
void sum_taps(std::span<const T* const> taps, const T* weights, int64_t channels, T* out) {
  constexpr int kVector = 32 / sizeof(T);
  int64_t channel = sum_channels<4, kVector>(taps, weights, 0, channels, out);
  channel = sum_channels<1, kVector>(taps, weights, channel, channels, out);
  sum_channels<1, 1>(taps, weights, channel, channels, out);
}

template <class T>
void convolve_depthwise(const Conv& conv, Strided x, const Strided& w, const Strided& out) {
  constexpr int64_t kGrainMacs = 1 << 16;
  const int64_t channels = out.columns();
  // A channel with several filters is repeated for each.
  x.shape.push_back(channels / conv.groups);
  x.strides.push_back(0);
  Strided turned = w;
  std::ranges::rotate(turned.shape, turned.shape.begin() + 1);
  std::ranges::rotate(turned.strides, turned.strides.begin() + 1);
  Tensor x_copy;
  Tensor w_copy;
  const Windows<T> windows(conv, as_dense(x, out.dtype, x_copy), w.shape, out.shape, channels);
  const T* weights = as_dense(turned, out.dtype, w_copy).as<T>();
  parallel_for(out.rows(), kGrainMacs / w.count(), [&](int64_t begin, int64_t end) {
    std::vector<const T*> taps(w.count() / channels);
    for (int64_t position = begin; position < end; ++position) {
      windows.for_each_run(position, 0,
                           [&](int64_t tap, int64_t, const T* from) { taps[tap] = from; });
      sum_taps<T>(taps, weights, channels, out.as<T>() + position * channels);
    }
  });
}

}  // namespace

void conv_cpu(const CpuCall& call) {
  const auto& conv = call.as<Conv>();
  const DType result = arithmetic_dtype(core_dtype(call.inputs[0].dtype));
  with_epilogue(call, conv.epilogue, result, [&](const Strided& out) {
    if (conv.groups > 1 && call.inputs[1].columns() == 1) {
      return visit_real(result, [&]<class T>(T) {
        convolve_depthwise<T>(conv, call.inputs[0], call.inputs[1], out);
      });
    }
    const DType operands = multiplies_in_int16(call) ? DType::kInt16 : result;
    Tensor x_copy;
    Tensor w_copy;
    const Strided x = as_dense(call.inputs[0], operands, x_copy);
    const Strided w = as_dense(call.inputs[1], operands, w_copy);
    if (operands == DType::kInt16) {
      return through_float64(
          out, [&](const Strided& sums) { convolve_by_gemm<int16_t>(conv, x, w, sums); });
    }
    visit_real(result, [&]<class T>(T) { convolve_by_gemm<T>(conv, x, w, out); });
  });
}

}  // namespace reprise
