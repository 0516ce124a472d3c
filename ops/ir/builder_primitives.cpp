// The builder's reductions, GEMMs and orderings.
#include <algorithm>
#include <limits>

#include "ops/ir/builder.h"
#include "ops/primitives/cpu.h"
#include "ops/primitives/view/layout.h"
#include "runtime/support/error.h"

namespace reprise {
namespace {

Expr reduction_of_nothing(Reduce::Kind kind, DType dtype) {
  switch (kind) {
    case Reduce::Kind::kSum: return literal(0, dtype);
    case Reduce::Kind::kMean: return literal(std::numeric_limits<double>::quiet_NaN(), dtype);
    case Reduce::Kind::kProduct: return literal(1, dtype);
    case Reduce::Kind::kMin: return highest(dtype);
    case Reduce::Kind::kMax: return lowest(dtype);
    default: fail(Status::kBadRequest, "an empty axis has no extreme to give the index of");
  }
}

Shape followed_by(Shape shape, std::initializer_list<Size> more) {
  shape.insert(shape.end(), more);
  return shape;
}

}  // namespace

Value* Builder::reduce(Reduce how, Value* x, std::vector<int> axes, bool keep_dims) {
  std::ranges::sort(axes);
  require(std::ranges::adjacent_find(axes) == axes.end(), Status::kInvalidModel,
          "the axes {} name one twice", axes);
  std::vector<int> order;
  Shape kept;
  Shape shape;
  Size length = 1;
  for (int axis = 0; axis < x->rank(); ++axis) {
    if (std::ranges::binary_search(axes, axis)) {
      length *= x->shape[axis];
      if (keep_dims) shape.emplace_back(1);
    } else {
      order.push_back(axis);
      kept.push_back(x->shape[axis]);
      shape.push_back(x->shape[axis]);
    }
  }
  if (length == 0) return fill(shape, reduction_of_nothing(how.kind, x->dtype));
  if (const auto* map = trace(x).base->from<Map>(); map != nullptr && how.kind == Folding::kSum &&
                                                    x->dtype == DType::kInt64 &&
                                                    map->formula.terms.back().fn == Fn::kLiteral)
    return fill(shape, size_expr(length) * integer_literal(map->formula.terms.back().integer));
  order.insert(order.end(), axes.begin(), axes.end());
  return reshape(add(how, {reshape(transpose(x, order), followed_by(kept, {length}))})[0], shape);
}

Value* Builder::softmax(Value* x, int axis, bool log) {
  const int last = x->rank() - 1;
  return move_axis(add(Softmax{log}, {move_axis(x, axis, last)})[0], last, axis);
}

Value* Builder::scan(Scan how, Value* x, int axis, bool reverse) {
  if (product(x->shape) == 0) return x;
  const int last = x->rank() - 1;
  const Size length = x->dim(axis);
  const auto turned = [&](Value* y) {
    return reverse ? slice(y, last, length - 1, length, -1) : y;
  };
  return move_axis(turned(add(how, {turned(move_axis(x, axis, last))})[0]), last, axis);
}

Value* Builder::sort(Value* x, const Size& count, bool descending) {
  return add(Sort{count, descending}, {x})[0];
}

Value* Builder::scatter(Value* data, Value* targets, Value* updates, std::optional<Fn> merge) {
  require(data->dtype == updates->dtype, Status::kInvalidModel,
          "the data is {}, but the updates are {}", data->dtype, updates->dtype);
  if (product(updates->shape) == 0) return data;
  require(data->dim(1) != 0, Status::kBadRequest, "there are updates, but the data is empty");
  return add(Scatter{merge}, {data, targets, updates})[0];
}

Value* Builder::norm(Value* x, int first_axis, bool centred, double epsilon) {
  const Shape shape = followed_by({x->shape.begin(), x->shape.begin() + first_axis},
                                  {product(std::span(x->shape).subspan(first_axis))});
  const Norm norm{shape, centred, epsilon, Formula::of_input(x->dtype),
                  Formula::of_core(arithmetic_dtype(x->dtype))};
  return reshape(add(norm, {reshape(x, shape)})[0], x->shape);
}

Value* Builder::matmul(Value* a, Value* b) {
  require(a->rank() > 0 && b->rank() > 0, Status::kInvalidModel, "a scalar has no matrix product");
  // 8-bit operands would make a quantised GEMM, whose sums are of another dtype.
  require(a->dtype == b->dtype, Status::kInvalidModel, "{} and {} have no matrix product", a->dtype,
          b->dtype);
  require(!is_storage_only(a->dtype), Status::kInvalidModel, "it cannot compute in {}", a->dtype);
  if (is_quantised(a->dtype))
    return cast(matmul(cast(a, DType::kInt32), cast(b, DType::kInt32)), a->dtype);
  if (a->rank() == 1) {
    Value* result = matmul(unsqueeze(a, 0), b);
    return squeeze(result, b->rank() == 1 ? 0 : result->rank() - 2);
  }
  if (b->rank() == 1) return squeeze(matmul(a, unsqueeze(b, 1)), a->rank() - 1);
  require(guards.equal(a->dim(-1), b->dim(-2)), Status::kBadRequest,
          "the inner sizes of {} and {} differ", hints(a->shape), hints(b->shape));
  const Shape b_batch(b->shape.begin(), b->shape.end() - 2);
  const Shape batch = broadcast_shape({a->shape.begin(), a->shape.end() - 2}, b_batch);
  if (a->dim(-1) == 0)
    return fill(followed_by(batch, {a->dim(-2), b->dim(-1)}), literal(0, a->dtype));
  a = broadcast(a, followed_by(batch, {a->dim(-2), a->dim(-1)}));
  const std::initializer_list<Size> matrix = {b->dim(-2), b->dim(-1)};
  b = product(b_batch) == 1 ? reshape(b, matrix) : broadcast(b, followed_by(batch, matrix));
  return add(Gemm{Formula::of_core(a->dtype)}, {a, move_axis(b, b->rank() - 2, b->rank() - 1)})[0];
}

Value* Builder::conv(Value* x, Value* weights, Value* bias, Dims strides, Dims dilations,
                     Shape pads, int64_t groups) {
  require(!is_storage_only(x->dtype), Status::kInvalidModel, "it cannot compute in {}", x->dtype);
  require(is_float(x->dtype), Status::kInvalidModel, "{} cannot be convolved with {}", x->dtype,
          weights->dtype);
  const int spatial = x->rank() - 2;
  if (spatial == 1) {
    return squeeze(conv(unsqueeze(x, 1), unsqueeze(weights, 1), bias, {1, strides[0]},
                        {1, dilations[0]}, {0, pads[0], 0, pads[1]}, groups),
                   1);
  }
  // Kernels pad both ends alike; whatever else is asked for becomes a copy.
  Dims even(spatial);
  Shape before(x->rank());
  Shape after(x->rank());
  for (int axis = 0; axis < spatial; ++axis) {
    even[axis] = std::min(guards.fix(pads[axis]), guards.fix(pads[spatial + axis]));
    before[axis + 1] = pads[axis].hint() - even[axis];
    after[axis + 1] = pads[spatial + axis].hint() - even[axis];
  }
  std::vector<Value*> inputs{pad(x, before, after, literal(0, x->dtype)), weights};
  Conv conv{std::move(strides), std::move(dilations), even, groups, Formula::of_core(x->dtype)};
  Value* plain = add(conv, inputs)[0];
  // Padding gives even an empty image a result, but no kernel may meet an empty tensor.
  const bool is_all_padding = product(inputs[0]->shape) == 0;
  if (bias == nullptr) return is_all_padding ? fill(plain->shape, literal(0, x->dtype)) : plain;
  require(bias->rank() == 1 && guards.equal(bias->dim(0), weights->dim(0)), Status::kInvalidModel,
          "the bias has shape {}, but there are {} output channels", hints(bias->shape),
          weights->dim(0).hint());
  if (is_all_padding) return map(plain->shape, literal(0, x->dtype) + bias);
  conv.epilogue = to_formula(bind(plain->shape, core(x->dtype) + bias), inputs);
  return add(conv, inputs)[0];
}

}  // namespace reprise
