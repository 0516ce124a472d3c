#include "loaders/onnx/compose/window.h"

#include <algorithm>
#include <utility>

namespace reprise {

void SlidingWindow::centre(int axis, const Size& total, bool more_before) {
  pads[axis] = floor_div(more_before ? total + 1 : total, 2);
  pads[axes() + axis] = total - pads[axis];
}

Dims window_attribute(const NodeReader& in, std::string_view name, size_t count, int64_t least) {
  auto values = in.attribute<Dims>(name, Dims(count, std::max<int64_t>(least, 0)));
  const auto fits = [&](int64_t value) { return value >= least && value <= INT32_MAX; };
  expect(values.size() == count && std::ranges::all_of(values, fits),
         "'{}' must be {} values from {} to {}, not {}", name, count, least, INT32_MAX, values);
  return values;
}

std::string auto_pad(const NodeReader& in) {
  return in.choice("auto_pad", {"NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"});
}

SlidingWindow read_window(const NodeReader& in, const Dims& taps, Pads pads) {
  const size_t axes = taps.size();
  expect(axes > 0 && std::ranges::min(taps) > 0, "the window {} is empty", taps);
  const auto stated = in.attribute<Dims>("kernel_shape", taps);
  expect(stated == taps, "'kernel_shape' is {}, but the weights have {}", stated, taps);
  return {taps, window_attribute(in, "strides", axes, 1),
          window_attribute(in, "dilations", axes, 1),
          to_shape(window_attribute(in, "pads", 2 * axes, pads == Pads::kSigned ? -INT32_MAX : 0))};
}

SlidingWindow window_over(Import& in, const Value* x, const Dims& taps, Pads pads) {
  expect(std::ssize(taps) == x->rank() - 2, "the input has {} spatial axes, but the window {}",
         x->rank() - 2, taps.size());
  SlidingWindow window = read_window(in, taps, pads);
  const std::string automatic = auto_pad(in);
  for (int axis = 0; axis < window.axes() && automatic != "NOTSET"; ++axis) {
    const Size& size = x->dim(axis + 1);
    const int64_t stride = window.strides[axis];
    const Size needed = floor_div(size - 1, stride) * stride + window.reach(axis) - size;
    window.centre(axis, automatic == "VALID" ? 0 : in.guards.max(needed, 0),
                  automatic == "SAME_LOWER");
  }
  return window;
}

Value* channels_last(Builder& b, Value* x) {
  expect(x->rank() >= 3, "a tensor of rank {} has no spatial axis", x->rank());
  return b.move_axis(x, 1, x->rank() - 1);
}

Value* channels_first(Builder& b, Value* x) { return b.move_axis(x, x->rank() - 1, 1); }

Shape spatial_sizes(const Value* x) { return {x->shape.begin() + 1, x->shape.end() - 1}; }

Value* convolve(Import& in, Value* x, Value* weights, Value* bias) {
  x = channels_last(in.b, x);
  weights = channels_last(in.b, weights);
  SlidingWindow window = window_over(in, x, in.guards.fix(spatial_sizes(weights)), Pads::kSigned);
  for (int axis = 0; axis < window.axes(); ++axis) {
    const auto cropped = [&](Size& pad) { return pad.hint() < 0 ? 0 - std::exchange(pad, 0) : 0; };
    const Size start = cropped(window.pads[axis]);
    const Size end = x->dim(axis + 1) - cropped(window.pads[window.axes() + axis]);
    x = in.b.slice(x, axis + 1, start, end - start);
  }
  return channels_first(in.b, in.b.conv(x, weights, bias, window.strides, window.dilations,
                                        window.pads, in.positive("group", 1)));
}

}  // namespace reprise
