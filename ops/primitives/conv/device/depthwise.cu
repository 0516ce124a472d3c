// A depthwise convolution, channels last. A thread makes a run of kRun neighbouring pixels for one
// vector of channels, so that their windows share loads. Neighbouring threads take neighbouring
// channels.
#include "ops/device/formula.h"
#include "ops/device/pdl.cuh"
#include "ops/primitives/gemm/device/window.h"

namespace reprise {

template <class Config>
struct DepthwiseConv {
  // x, x_pitch, weights, filter_stride, tap_stride, out, out_pitch, images, height, width,
  // out_height, out_width, channels
  using Args = Config::Args;
  using Index = Config::Index;
  using Element = Config::Element;
  using Epilogue = Config::Epilogue;
  static constexpr Window kWindow = Config::kWindow;
  static constexpr int kThreads = Config::kThreads;
  static constexpr int kRun = Config::kRun;

  /// A run reads each line at kPlaces places, and its windows start kPitch places apart. Where they
  /// overlap, the places are simply neighbouring pixels.
  static constexpr bool kOverlaps = kWindow.dilation_x == 1 && kWindow.stride_x < kWindow.width;
  static constexpr int kPitch = kOverlaps ? kWindow.stride_x : kWindow.width;
  static constexpr int kPlaces = (kRun - 1) * kPitch + kWindow.width;

  static RP_INLINE Index offset_of(int place) {
    return kOverlaps ? place
                     : place / kPitch * kWindow.stride_x + place % kPitch * kWindow.dilation_x;
  }

  static RP_INLINE void run(const Args& args) {
    using Real = Lane<Element>;
    constexpr int kWidth = Epilogue::kWidth;

    Index rest = Index(blockIdx.x) * kThreads + threadIdx.x;
    const auto take = [&](Index size) {
      const Index digit = remainder_of(rest, size);
      rest = quotient(rest, size);
      return digit;
    };
    const Index channel = take(args.channels / kWidth) * kWidth;
    const Index out_x = take((args.out_width + kRun - 1) / kRun) * kRun;
    const Index out_y = take(args.out_height);
    const Index image = rest;
    wait_for_inputs();
    let_next_kernel_start();
    if (image >= args.images) return;

    Vector<Real, kWidth> sums[kRun] = {};
#pragma unroll
    for (int tap_y = 0; tap_y < kWindow.height; ++tap_y) {
      const Index y = out_y * kWindow.stride_y + tap_y * kWindow.dilation_y - kWindow.pad_y;
      const Element* line =
          args.x + (image * args.height + y) * args.width * args.x_pitch + channel;
      Vector<Element, kWidth> weights[kWindow.width];
#pragma unroll
      for (int tap_x = 0; tap_x < kWindow.width; ++tap_x) {
        const Element* tap = args.weights + (tap_y * kWindow.width + tap_x) * args.tap_stride +
                             channel * args.filter_stride;
        weights[tap_x] = args.filter_stride == 1 ? load_vector<kWidth>(tap)
                                                 : load_strided<kWidth>(tap, args.filter_stride);
      }
      const Index left = out_x * kWindow.stride_x - kWindow.pad_x;
#pragma unroll
      for (int place = 0; place < kPlaces; ++place) {
        const Index x = left + offset_of(place);
        const auto in = load_lanes_if<Element, kWidth>(
            is_within(y, args.height) & is_within(x, args.width), line + x * args.x_pitch);
#pragma unroll
        for (int pixel = 0; pixel < kRun; ++pixel) {
          const int tap_x = place - pixel * kPitch;
          if (tap_x < 0 || tap_x >= kWindow.width) continue;
#pragma unroll
          for (int i = 0; i < kWidth; ++i)
            sums[pixel][i] += in[i] * narrow<Element>(weights[tap_x][i]);
        }
      }
    }
#pragma unroll
    for (int pixel = 0; pixel < kRun; ++pixel) {
      if (out_x + pixel >= args.out_width) break;
      const Index row = (image * args.out_height + out_y) * args.out_width + out_x + pixel;
      store_vector(args.out + row * args.out_pitch + channel,
                   evaluate<Epilogue>(args, row, channel, sums[pixel]));
    }
  }
};

}  // namespace reprise
