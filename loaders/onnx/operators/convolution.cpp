// Convolutions.
#include "loaders/onnx/compose/elements.h"
#include "loaders/onnx/compose/window.h"
#include "loaders/onnx/operator_table.h"

namespace reprise {
namespace {

/// A transposed convolution as an ordinary one of stride 1. That has a set of output channels for
/// each phase, which is an output position modulo the strides, so no work goes to inserted zeros.
class TransposedConvolution {
 public:
  explicit TransposedConvolution(Import& in)
      : in_(in),
        x_(channels_last(in.b, in.float_input(0))),
        weights_(channels_last(in.b, in.input_of_rank(1, x_->rank()))),
        window_(read_window(in, in.guards.fix(spatial_sizes(weights_)), Pads::kSigned)),
        groups_(in.positive("group", 1)),
        group_outputs_(in.guards.fix(weights_->dim(-1))),
        phases_(element_count(window_.strides)) {}

  Value* lower() {
    const Shape shape = settle_padding();
    Value* phased = convolve_phases();
    const int last = x_->rank() - 1;
    std::vector<Expr> at = positions(last);
    Expr inside = literal(1, DType::kBool);
    Expr phase = integer_literal(0);
    for (int axis = 0; axis < window_.axes(); ++axis) {
      const Expr stride = integer_literal(window_.strides[axis]);
      const Expr uncropped = position(axis + 1) + size_expr(window_.before(axis));
      inside = inside & is_within(uncropped, phased->dim(axis + 1) * window_.strides[axis]);
      at[axis + 1] = uncropped / stride;
      phase = phase * stride + uncropped % stride;
    }
    Expr channel = position(last) + phase * integer_literal(group_outputs_);
    if (groups_ > 1) {
      const Expr group = position(last) / integer_literal(group_outputs_);
      channel = channel + group * size_expr(Size(group_outputs_) * (phases_ - 1));
    }
    at.push_back(channel);
    Expr y = where(inside, lookup(phased, at));
    if (in_.has_input(2)) y = y + in_.input_of_shape(2, {shape.back()});
    return channels_first(in_.b, in_.b.map(shape, y));
  }

 private:
  /// Gives the result's shape.
  Shape settle_padding() {
    const int axes = window_.axes();
    const Dims extra = window_attribute(in_, "output_padding", axes, 0);
    const std::string automatic = auto_pad(in_);
    auto stated = in_.attribute<Dims>("output_shape", Dims{});
    if (std::ssize(stated) == axes + 2) stated = Dims(stated.begin() + 2, stated.end());
    expect(stated.empty() || std::ssize(stated) == axes, "'output_shape' must have {} sizes", axes);
    Shape shape{x_->dim(0)};
    for (int axis = 0; axis < axes; ++axis) {
      const Size& size = x_->dim(axis + 1);
      const Size full = (size - 1) * window_.strides[axis] + window_.reach(axis) + extra[axis];
      if (stated.empty() && automatic == "NOTSET") {
        shape.push_back(full - window_.before(axis) - window_.after(axis));
        continue;
      }
      shape.push_back(!stated.empty()        ? stated[axis]
                      : automatic == "VALID" ? full
                                             : size * window_.strides[axis]);
      window_.centre(axis, in_.guards.max(full - shape.back(), 0), automatic != "SAME_UPPER");
    }
    shape.push_back(Size(groups_) * group_outputs_);
    return shape;
  }

  Value* convolve_phases() {
    const int axes = window_.axes();
    const Size group_inputs = in_.divided(in_.guards.fix(weights_->dim(0)), groups_, "channels");
    // The new weights are [group, phase, output, taps..., input], with the taps reversed.
    Shape shape{groups_, phases_, group_outputs_};
    const std::vector<Expr> phase = unflattened(position(1), to_shape(window_.strides));
    std::vector<Expr> at{position(0) * size_expr(group_inputs) + position(3 + axes)};
    Expr is_tap = literal(1, DType::kBool);
    Dims dilations(axes, 1);
    Shape pads(2 * static_cast<size_t>(axes));
    for (int axis = 0; axis < axes; ++axis) {
      const int64_t stride = window_.strides[axis];
      // With a stride, a dilation is written into the weights as zeros.
      const int64_t gap = stride == 1 ? 1 : window_.dilations[axis];
      dilations[axis] = window_.dilations[axis] / gap;
      const int64_t reach = (window_.taps[axis] - 1) * gap + 1;
      const int64_t taps = ceil_div(reach, stride);
      const Expr offset =
          phase[axis] + (integer_literal(taps - 1) - position(3 + axis)) * integer_literal(stride);
      is_tap =
          is_tap & (offset < integer_literal(reach)) & equals(offset % integer_literal(gap), 0.0);
      at.push_back(offset / integer_literal(gap));
      shape.emplace_back(taps);
      pads[axis] = pads[axes + axis] = (taps - 1) * dilations[axis];
    }
    at.push_back(position(2));
    shape.push_back(group_inputs);
    Value* weights = in_.b.map(shape, where(is_tap, lookup(weights_, at)));
    Shape merged(shape.begin() + 2, shape.end());
    merged[0] = product(std::span(shape).first(3));
    return in_.b.conv(x_, in_.b.reshape(weights, merged), nullptr, Dims(axes, 1), dilations, pads,
                      groups_);
  }

  Import& in_;
  Value* x_;
  Value* weights_;  // [input, taps..., output within its group]
  SlidingWindow window_;
  int64_t groups_, group_outputs_, phases_;
};

Results causal_conv_with_state(Import& in) {
  Builder& b = in.b;
  Value* x = in.input_of_rank(0, 3);
  const int64_t channels = in.guards.fix(x->dim(1));
  const Size kept = in.guards.fix(in.input_of_rank(1, 3)->dim(2)) - 1;
  Value* joined = in.has_input(3)
                      ? b.concat({in.input_of_shape(3, {x->dim(0), channels, kept}), x}, 2)
                      : b.pad(x, {0, 0, kept}, {0, 0, 0}, literal(0, x->dtype));
  Value* y = b.conv(channels_last(b, joined),
                    channels_last(b, in.input_of_shape(1, {channels, 1, kept + 1})),
                    in.optional_input(2), {1}, {1}, {0, 0}, channels);
  if (in.choice("activation", {"none", "silu", "swish"}) != "none")
    y = b.map(Expr(y) * of(Fn::kSigmoid, y));
  return std::vector{channels_first(b, y), b.slice(joined, 2, x->dim(2), kept)};
}

/// Each element of the image sums the blocks that cover it.
Results columns_to_image(Import& in) {
  Value* columns = in.input_of_rank(0, 3);
  const Shape image = in.sizes(1);
  const SlidingWindow window = read_window(in, in.guards.fix(in.sizes(2)));
  expect(std::ssize(image) == window.axes(), "the image has {} axes, but the block {}",
         image.size(), window.axes());
  const int64_t taps = element_count(window.taps);
  Shape shape{columns->dim(0), in.divided(columns->dim(1), taps, "rows")};
  Shape blocks;
  Shape overlaps;  // the most blocks that reach over one position
  for (int axis = 0; axis < window.axes(); ++axis) {
    shape.push_back(image[axis]);
    blocks.push_back(floor_div(window.room(axis, image[axis]), window.strides[axis]) + 1);
    overlaps.emplace_back(ceil_div(window.reach(axis).hint(), window.strides[axis]));
  }
  require(in.guards.equal(product(blocks), columns->dim(2)), Status::kBadRequest,
          "the image holds {} blocks, but there are {} columns", hints(blocks),
          columns->dim(2).hint());
  const auto contribution = [&](const Expr& overlap) {
    const std::vector<Expr> back = unflattened(overlap, overlaps);
    Expr row = position(1);
    Expr column = integer_literal(0);
    Expr covers = literal(1, DType::kBool);
    for (int axis = 0; axis < window.axes(); ++axis) {
      const Expr stride = integer_literal(window.strides[axis]);
      const Expr dilation = integer_literal(window.dilations[axis]);
      const Expr padded = position(axis + 2) + size_expr(window.before(axis));
      const Expr block = padded / stride - back[axis];
      const Expr offset = padded - block * stride;
      covers = covers & is_within(block, blocks[axis]) & equals(offset % dilation, 0.0) &
               (offset < size_expr(window.reach(axis)));
      row = row * integer_literal(window.taps[axis]) + offset / dilation;
      column = column * size_expr(blocks[axis]) + block;
    }
    return where(covers, widened(lookup(columns, {position(0), row, column})));
  };
  return cast(fold_taps(in.b, Folding::kSum, shape, product(overlaps).hint(), contribution),
              columns->dtype);
}

void check_spatial_axes(const NodeReader& in) {
  const size_t axes = in.has("kernel_shape") ? in.attribute<Dims>("kernel_shape").size() : 0;
  require(axes <= 3, Status::kUnsupported, "a convolution may have 1 to 3 spatial axes, not {}",
          axes);
}

}  // namespace

OperatorTable convolution_operators() {
  return {
      {"CausalConvWithState", 27, 2, 4, causal_conv_with_state},
      {"Col2Im", 18, 3, 3, columns_to_image},
      {"Conv", 1, 2, 3,
       [](Import& in) -> Results {
         return convolve(in, in.input(0), in.input(1), in.optional_input(2));
       },
       check_spatial_axes},
      {"ConvTranspose", 1, 2, 3,
       [](Import& in) -> Results { return TransposedConvolution(in).lower(); }, check_spatial_axes},
  };
}

}  // namespace reprise
