// Convolution on the CPU: gather the windows of a few output positions, and multiply.
#include "ops/primitives/cpu.h"

#include <algorithm>

#include "ops/primitives/gemm/product.h"
#include "ops/primitives/primitives.h"
#include "runtime/support/threads.h"

namespace reprise {
namespace {

/// The offset in `x` of one tap of one output position, or -1 in the padding.
int64_t tap_offset(const Conv& conv, const Strided& x, const Dims& window, const Dims& out,
                   int64_t position, int64_t tap) {
  int64_t offset = 0;
  for (size_t axis = x.shape.size() - 2; axis > 0;
       position /= out[axis], tap /= window[axis], --axis) {
    const int64_t at = position % out[axis] * conv.strides[axis - 1] +
                       tap % window[axis] * conv.dilations[axis - 1] - conv.pads[axis - 1];
    if (at < 0 || at >= x.shape[axis]) return -1;
    offset += at * x.strides[axis];
  }
  return offset + position * x.strides[0];
}

template <class T>
void convolve(const Conv& conv, const Strided& x, const Strided& w, const Strided& out) {
  const int64_t channels = w.columns();
  const int64_t depth = w.count() / w.shape[0];
  const int64_t taps = depth / channels;
  const int64_t filters = w.shape[0] / conv.groups;
  const int64_t block = std::clamp<int64_t>(ceil_div(out.rows(), thread_count()), 1, 192);
  parallel_for(ceil_div(out.rows(), block), 1, [&](int64_t begin, int64_t end) {
    std::vector<T> windows(block * depth);
    Dims offsets(block * taps);
    for (int64_t first = begin * block; first < std::min(end * block, out.rows()); first += block) {
      const int64_t rows = std::min(block, out.rows() - first);
      for (int64_t i = 0; i < rows * taps; ++i)
        offsets[i] = tap_offset(conv, x, w.shape, out.shape, first + i / taps, i % taps);
      for (int64_t group = 0; group < conv.groups; ++group) {
        for (int64_t i = 0; i < rows * taps; ++i) {
          if (offsets[i] < 0) {
            std::fill_n(&windows[i * channels], channels, T(0));
          } else {
            std::copy_n(x.as<T>() + offsets[i] + group * channels, channels,
                        &windows[i * channels]);
          }
        }
        multiply<T>({{windows.data(), depth, 1},
                     {w.as<T>() + group * filters * depth, depth, 1},
                     out.as<T>() + first * out.columns() + group * filters,
                     out.columns(),
                     rows,
                     filters,
                     depth});
      }
    }
  });
}

}  // namespace

void conv_cpu(const CpuCall& call) {
  const auto& conv = call.as<Conv>();
  const DType dtype = arithmetic_dtype(call.inputs[0].dtype);
  Tensor x_copy;
  Tensor w_copy;
  const Strided x = as_dtype(call.inputs[0], dtype, x_copy);
  const Strided w = as_dense(call.inputs[1], dtype, w_copy);
  with_epilogue(call, conv.epilogue, dtype, [&](const Strided& out) {
    visit_real(dtype, [&]<class T>(T) { convolve<T>(conv, x, w, out); });
  });
}

}  // namespace reprise
