#include "ops/ir/builder.h"

#include <algorithm>
#include <numeric>

#include "ops/ir/registry.h"
#include "ops/primitives/view/layout.h"
#include "runtime/support/error.h"

namespace reprise {
namespace {

template <class... T>
bool is_any_of(const Attributes& attributes) {
  return (std::holds_alternative<T>(attributes) || ...);
}

/// A formula checks its own operands, so maps count as moving.
bool only_moves_elements(const Attributes& attributes) {
  if (const auto* scatter = std::get_if<Scatter>(&attributes)) return !scatter->merge;
  return is_any_of<View, Map, Enter, If, Loop, Custom>(attributes);
}

/// The small types are for formulas to convert, and for packed weights. No kernel computes in them,
/// except to multiply quantised operands.
void require_arithmetic(const Attributes& attributes, std::span<Value* const> inputs) {
  const auto require_for = [](DType dtype) {
    require(!is_storage_only(dtype), Status::kInvalidModel, "it cannot compute in {}", dtype);
  };
  if (only_moves_elements(attributes) || is_any_of<Unpack, Gemv, GroupedGemm>(attributes)) return;
  if (is_any_of<Gemm, Conv>(attributes) && is_quantised(inputs[0]->dtype)) return;
  if (const auto* norm = std::get_if<Norm>(&attributes)) return require_for(norm->prologue.dtype());
  if (epilogue_of(attributes) != nullptr) inputs = inputs.first(own_operand_count(attributes));
  for (const Value* input : inputs) require_for(input->dtype);
}

}  // namespace

std::vector<Value*> Builder::add(Attributes attributes, std::vector<Value*> inputs) {
  require(std::ranges::count(inputs, DType::kString, &Value::dtype) == 0 ||
              only_moves_elements(attributes),
          Status::kInvalidModel, "it takes numbers, not strings");
  require_arithmetic(attributes, inputs);
  const std::vector<Type> types = registry().schema(attributes).infer(attributes, inputs, guards);
  if (is_empty(types[0].shape)) {
    std::vector<Value*> results;
    results.reserve(types.size());
    for (const Type& type : types) results.push_back(empty(type));
    return results;
  }
  Op* op = graph.add(std::move(attributes), std::move(inputs), types);
  op->nodes = nodes;
  return op->outputs;
}

// Guarding each size as positive means that no kernel ever meets an empty tensor.
bool Builder::is_empty(const Shape& shape) {
  bool empty = false;
  for (const Size& size : shape) {
    if (size.hint() > 0 && size.as_symbol()) continue;  // guarded by its input
    if (guards.less(0, size)) continue;
    require(guards.fix(size) == 0, Status::kBadRequest, "the shape {} has a negative dimension",
            hints(shape));
    empty = true;
  }
  element_count(hints(shape));
  return empty;
}

Value* Builder::empty(const Type& type) {
  const Dims ones(type.shape.size(), 1);
  const ConstantPtr zero =
      graph.constants.of_tensor(Tensor::from_integers(type.dtype, ones, Dims{0}));
  Value* one = graph.add(Weight{zero}, {}, {{type.dtype, to_shape(ones)}})->outputs[0];
  Shape shape = type.shape;
  for (Size& size : shape) size = guards.simplified(size).hint() == 0 ? 0 : size;
  return graph.add(View{View::Kind::kBroadcast, shape}, {one}, {{type.dtype, shape}})->outputs[0];
}

Value* Builder::input(int port, DType dtype, const Shape& shape) {
  for (const Size& size : shape) guards.less(0, size);
  return add(Input{port, dtype, shape}, {})[0];
}

Value* Builder::constant(const Tensor& tensor) {
  return add(Weight{graph.constants.of_tensor(tensor)}, {})[0];
}

Value* Builder::view(const View& view, Value* x) {
  // Equal sizes may be spelt in two ways, and a layout that mixes them cannot be followed.
  View own = view;
  for (size_t axis = 0; axis < view.axes.size(); ++axis) own.shape[axis] = x->dim(view.axes[axis]);
  Value* result = add(std::move(own), {x})[0];
  if (product(result->shape) == 0) return result;
  const Layout layout = trace(result);
  if (!layout.is_whole()) return result;
  if (layout.base->shape == result->shape) return layout.base;
  if (view.kind == View::Kind::kReshape && layout.base == x) return result;
  return add(View{View::Kind::kReshape, result->shape}, {layout.base})[0];
}

Value* Builder::reshape(Value* x, const Shape& shape) {
  return x->shape == shape ? x : view({View::Kind::kReshape, shape}, x);
}

Value* Builder::transpose(Value* x, const std::vector<int>& axes) {
  std::vector<int> identity(x->rank());
  std::iota(identity.begin(), identity.end(), 0);
  require(std::ranges::is_permutation(axes, identity), Status::kInvalidModel,
          "{} is not an order of {} axes", axes, x->rank());
  if (axes == identity) return x;
  Shape shape;
  for (const int axis : axes) shape.push_back(x->shape[axis]);
  return view({View::Kind::kTranspose, shape, axes}, x);
}

Value* Builder::move_axis(Value* x, int from, int to) {
  std::vector<int> axes(x->rank());
  std::iota(axes.begin(), axes.end(), 0);
  std::erase(axes, from);
  axes.insert(axes.begin() + to, from);
  return transpose(x, axes);
}

Value* Builder::slice(Value* x, int axis, const Size& start, const Size& count, int64_t step) {
  if (start == 0 && step == 1 && count == x->shape[axis]) return x;
  View slice{View::Kind::kSlice, x->shape, {}, Shape(x->rank(), 0), Dims(x->rank(), 1)};
  slice.shape[axis] = count;
  slice.starts[axis] = start;
  slice.steps[axis] = count == 1 ? 1 : step;
  return view(slice, x);
}

Value* Builder::broadcast(Value* x, const Shape& shape) {
  if (x->shape == shape) return x;
  require(x->shape.size() <= shape.size(), Status::kBadRequest,
          "the shape {} cannot be broadcast to {}", hints(x->shape), hints(shape));
  Shape from(shape.size() - x->shape.size(), 1);
  for (const Size& size : x->shape) {
    const Size& wanted = shape[from.size()];
    const bool same = size != 1 && guards.equal(size, wanted);
    require(same || guards.equal(size, 1), Status::kBadRequest,
            "the shape {} cannot be broadcast to {}", hints(x->shape), hints(shape));
    from.push_back(same ? size : 1);
  }
  x = reshape(x, from);
  const bool grows = !std::ranges::equal(
      from, shape, [](const Size& a, const Size& b) { return a != 1 || b == 1; });
  return grows ? view({View::Kind::kBroadcast, shape}, x) : x;
}

Value* Builder::unsqueeze(Value* x, int axis) {
  Shape shape = x->shape;
  shape.insert(shape.begin() + axis, 1);
  return reshape(x, shape);
}

Value* Builder::squeeze(Value* x, int axis) {
  require(guards.equal(x->shape[axis], 1), Status::kBadRequest, "axis {} of {} is not of size 1",
          axis, hints(x->shape));
  // A layout could not drop a size that is 1 only by a guard, such as a quotient.
  if (guards.simplified(x->dim(axis)) != 1) x = slice(x, axis, 0, 1);
  Shape shape = x->shape;
  shape.erase(shape.begin() + axis);
  return reshape(x, shape);
}

Shape Builder::broadcast_shape(const Shape& a, const Shape& b) {
  if (a.size() < b.size()) return broadcast_shape(b, a);
  Shape result = a;
  for (size_t axis = 0; axis < b.size(); ++axis) {
    Size& size = result[a.size() - b.size() + axis];
    const Size& other = b[axis];
    if (other == 1) continue;
    if (size != 1 && guards.equal(size, other)) {
      size = guards.simplified(size);
    } else if (guards.equal(size, 1)) {
      size = other;
    } else {
      require(guards.equal(other, 1), Status::kBadRequest,
              "the shapes {} and {} cannot be broadcast together", hints(a), hints(b));
    }
  }
  return result;
}

}  // namespace reprise
