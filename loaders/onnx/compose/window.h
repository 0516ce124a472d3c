// Sliding windows. Convolutions and pools work channels last, between two transposes that cancel
// their neighbours'.
#pragma once

#include "loaders/onnx/import.h"

namespace reprise {

/// A node's kernel_shape, strides, dilations and pads.
struct SlidingWindow {
  Dims taps, strides, dilations;
  Shape pads;  // all the beginnings, then all the ends

  int axes() const { return static_cast<int>(taps.size()); }
  const Size& before(int axis) const { return pads[axis]; }
  const Size& after(int axis) const { return pads[axes() + axis]; }
  Size reach(int axis) const { return Size(taps[axis] - 1) * dilations[axis] + 1; }
  /// How far the window can move along an axis of this size.
  Size room(int axis, const Size& size) const {
    return size + before(axis) + after(axis) - reach(axis);
  }
  /// Shares `total` between the two ends.
  void centre(int axis, const Size& total, bool more_before);
};

/// Whether a window's pads may be negative, and then undo what positive ones do.
enum class Pads { kNotNegative, kSigned };

/// An attribute with `count` integers of at least `least`. They are by default that, or else 0.
Dims window_attribute(const NodeReader& in, std::string_view name, size_t count, int64_t least);
std::string auto_pad(const NodeReader& in);
/// Takes the pads as they are written.
SlidingWindow read_window(const NodeReader& in, const Dims& taps, Pads pads = Pads::kNotNegative);
/// Also applies auto_pad. `x` is channels last.
SlidingWindow window_over(Import& in, const Value* x, const Dims& taps,
                          Pads pads = Pads::kNotNegative);

Value* channels_last(Builder& b, Value* x);
Value* channels_first(Builder& b, Value* x);
/// The sizes between the first and last axes.
Shape spatial_sizes(const Value* x);

/// ONNX's Conv, with the node's attributes. The bias may be null.
Value* convolve(Import& in, Value* x, Value* weights, Value* bias);

}  // namespace reprise
