#pragma once

namespace reprise {

/// The fixed geometry of a two-dimensional convolution, for both the host compiler and NVRTC.
struct Window {
  int width, height;
  int stride_x, stride_y;
  int dilation_x, dilation_y;
  int pad_x, pad_y;
};

}  // namespace reprise
