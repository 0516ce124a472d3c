#include "ops/primitives/primitives.h"
#include "runtime/support/error.h"

namespace reprise {
namespace {

std::vector<Type> infer(const Attributes& attributes, std::span<Value* const> inputs,
                        Guards& guards) {
  const auto& conv = std::get<Conv>(attributes);
  const Value& x = *inputs[0];
  const Value& w = *inputs[1];
  require(weights_dtype(x.dtype) == w.dtype && (is_float(x.dtype) || is_quantised(x.dtype)),
          Status::kInvalidModel, "{} cannot be convolved with {}", x.dtype, w.dtype);
  require(x.rank() == w.rank(), Status::kInvalidModel, "the input has rank {}, but the weights {}",
          x.rank(), w.rank());
  require(x.rank() == 4 || x.rank() == 5, Status::kUnsupported,
          "a convolution may have 1 to 3 spatial axes, not {}", x.rank() - 2);
  const Dims weights = guards.fix(w.shape);
  require(conv.groups > 0 && weights[0] % conv.groups == 0 && element_count(weights) > 0,
          Status::kInvalidModel, "{} output channels do not make {} groups", weights[0],
          conv.groups);
  require(guards.equal(x.dim(-1), Size(weights.back()) * conv.groups), Status::kBadRequest,
          "the input has {} channels, but the weights expect {}", x.dim(-1).hint(),
          weights.back() * conv.groups);
  Shape shape{x.dim(0)};
  for (int axis = 0; axis < x.rank() - 2; ++axis) {
    const Size padded = x.dim(axis + 1) + Size(conv.pads[axis]) * 2;
    const Size reach = Size(weights[axis + 1] - 1) * conv.dilations[axis] + 1;
    require(!guards.less(padded, reach), Status::kBadRequest,
            "a window of {} does not fit in {} padded positions", reach.hint(), padded.hint());
    shape.push_back(floor_div(padded - reach, conv.strides[axis]) + 1);
  }
  shape.emplace_back(weights[0]);
  check_formula(conv.epilogue, inputs, shape, guards);
  return with_last_result({{conv.epilogue.dtype(), shape}}, attributes);
}

bool accepts(const Op& op, size_t slot, const Operand& x) {
  if (slot >= 2) return true;
  if (is_quantised(x.dtype) && !x.is_aligned_along(-1, kQuantisedKMultiple)) return false;
  // A slice of the channels is read in place.
  if (slot == 0)
    return is_aligned_block(x) &&
           (x.is_dense() || x.merged_stride(0, x.rank() - 1)->hint() > x.dim(-1).hint());
  const bool filters_innermost =
      op.as<Conv>()->is_depthwise(x.shape) && x.stride(0) == 1 && x.merged_stride(1, 3) == x.dim(0);
  return (x.is_dense() || filters_innermost) && x.offset.is_multiple_of(8);
}

bool stores(const Op& /*op*/, const Operand& x) { return is_aligned_block(x); }

}  // namespace

Schema conv_schema() { return {"conv", infer, accepts, stores}; }

}  // namespace reprise
