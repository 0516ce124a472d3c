// Tracing chains of views, against moving the elements by brute force.
#include "ops/primitives/view/layout.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>

#include "ops/ir/builder.h"
#include "tests/unit/dice.h"

namespace reprise {
namespace {

/// For each element of a view's result, which element of its input it is.
Dims sources_of(const View& view, const Dims& from, Symbols symbols) {
  const Dims shape = evaluate(view.shape, symbols);
  const Dims strides = dense_strides(shape);
  const Dims from_strides = dense_strides(from);
  Dims sources(element_count(shape));
  for (int64_t element = 0; element < std::ssize(sources); ++element) {
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      const int64_t at = element / strides[axis] % shape[axis];
      sources[element] += [&] {
        switch (view.kind) {
          case View::Kind::kTranspose: return at * from_strides[view.axes[axis]];
          case View::Kind::kBroadcast: return at % from[axis] * from_strides[axis];
          case View::Kind::kSlice:
            return (view.starts[axis].evaluate(symbols) + at * view.steps[axis]) *
                   from_strides[axis];
          default: return at * strides[axis];
        }
      }();
    }
  }
  return sources;
}

Dims offsets_by_brute_force(const Value* value, const Value* base, Symbols symbols) {
  if (value == base) {
    Dims offsets(product(base->shape).evaluate(symbols));
    std::iota(offsets.begin(), offsets.end(), 0);
    return offsets;
  }
  const Value* input = value->op->inputs.at(0);
  const Dims before = offsets_by_brute_force(input, base, symbols);
  Dims offsets = sources_of(*value->from<View>(), evaluate(input->shape, symbols), symbols);
  for (int64_t& offset : offsets) offset = before.at(offset);
  return offsets;
}

Dims offsets_by_layout(const Layout& layout, Symbols symbols) {
  Dims offsets{layout.offset.evaluate(symbols)};
  for (const Layout::Run& run : layout.runs(0, layout.axes.size())) {
    Dims longer;
    for (const int64_t start : offsets) {
      for (int64_t at = 0; at < run.size.evaluate(symbols); ++at)
        longer.push_back(start + at * run.stride.evaluate(symbols));
    }
    offsets = longer;
  }
  return offsets;
}

/// Swaps, merges or splits two neighbouring sizes.
Shape regrouped(Shape shape, Dice& dice) {
  const int axis = dice.below(std::ssize(shape));
  const int factor = dice.between(1, 3);
  if (axis > 0 && dice.below(2) == 0) {
    if (factor == 1) std::swap(shape[axis - 1], shape[axis]);
    if (factor == 1) return shape;
    shape[axis - 1] *= shape[axis];
    shape.erase(shape.begin() + axis);
  } else if (const std::optional<Size> rest = exact_div(shape[axis], factor)) {
    shape[axis] = factor;
    shape.insert(shape.begin() + axis + dice.below(2), *rest);
  }
  return shape;
}

View random_view(const Shape& from, Dice& dice) {
  const auto rank = std::ssize(from);
  View view{static_cast<View::Kind>(dice.below(4)), from};
  if (view.kind == View::Kind::kReshape) {
    view.shape = regrouped(from, dice);
  } else if (view.kind == View::Kind::kTranspose) {
    view.axes.resize(rank);
    std::iota(view.axes.begin(), view.axes.end(), 0);
    std::ranges::shuffle(view.axes, dice.engine());
    std::ranges::transform(view.axes, view.shape.begin(), [&](int axis) { return from[axis]; });
  } else if (view.kind == View::Kind::kBroadcast) {
    std::ranges::replace(view.shape, Size(1), Size(dice.between(1, 2)));
  } else {
    const int axis = dice.below(rank);
    view.starts.assign(rank, 0);
    view.steps.assign(rank, 1);
    view.steps[axis] = Dims{-2, -1, 2}[dice.below(3)];
    view.starts[axis] = view.steps[axis] < 0 ? from[axis] - 1 : 0;
    view.shape[axis] = floor_div(from[axis] - 1, std::abs(view.steps[axis])) + 1;
  }
  return view;
}

TEST(Layout, FindsEveryElementInAnyRequest) {
  int in_place = 0;
  int copied = 0;
  for (uint32_t seed = 0; seed < 1500; ++seed) {
    Dice dice(seed);
    ConstantPool pool;
    Graph graph(pool);
    Builder b(graph);
    const Dims hinted{dice.between(1, 4)};
    Value* value = b.input(0, DType::kFloat32, {6, Size::symbol(0, hinted[0]), 1, 4});
    for (int count = dice.between(1, 7); count > 0; --count)
      value = b.add(random_view(value->shape, dice), {value})[0];
    const Layout layout = trace(value);
    ++(layout.base->from<Input>() != nullptr ? in_place : copied);
    for (const Dims& symbols : {hinted, Dims{1}, Dims{5}}) {
      if (!graph.guards.hold(symbols)) continue;
      const Dims wanted = offsets_by_brute_force(value, layout.base, symbols);
      ASSERT_EQ(offsets_by_layout(layout, symbols), wanted) << "seed " << seed;
      ASSERT_TRUE(!layout.is_whole() ||
                  wanted == offsets_by_brute_force(layout.base, layout.base, symbols));
    }
  }
  EXPECT_GT(in_place, 1000);
  EXPECT_GT(copied, 20);
}

TEST(Layout, PartsAgainTheAxesThatAReshapeMerged) {
  ConstantPool pool;
  Graph graph(pool);
  Builder b(graph);
  const Size n = Size::symbol(0, 3);
  Value* x = b.input(0, DType::kFloat32, {n, 5, 8});
  Value* merged = b.reshape(b.transpose(x, {1, 0, 2}), {n * 5, 8});
  EXPECT_FALSE(is_addressable(merged));
  EXPECT_EQ(b.transpose(b.reshape(merged, {5, n, 8}), {1, 0, 2}), x);
}

}  // namespace
}  // namespace reprise
