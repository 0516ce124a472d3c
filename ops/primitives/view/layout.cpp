#include "ops/primitives/view/layout.h"

#include <algorithm>
#include <ranges>

namespace reprise {
namespace {

using Axis = Layout::Axis;

bool reshape(Layout& layout, const Shape& shape) {
  Axis rest = layout.runs(0, layout.axes.size());
  if (rest.size() <= 1) {  // one run splits any way, even where the sizes do not visibly divide
    Size stride = rest.empty() ? 0 : rest[0].stride;
    layout.axes.assign(shape.size(), {});
    for (size_t axis = shape.size(); axis-- > 0; stride *= shape[axis]) {
      if (shape[axis] != 1) layout.axes[axis] = {{shape[axis], stride}};
    }
    return true;
  }
  std::ranges::reverse(rest);
  layout.axes.assign(shape.size(), {});
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    for (Size needed = shape[axis]; needed != 1;) {
      if (rest.empty()) return false;
      Layout::Run& next = rest.back();
      if (const auto more = exact_div(needed, next.size)) {
        layout.axes[axis].push_back(next);
        rest.pop_back();
        needed = *more;
      } else if (const auto left = exact_div(next.size, needed)) {
        layout.axes[axis].push_back({needed, next.stride * *left});
        next.size = *left;
        needed = 1;
      } else {
        return false;
      }
    }
  }
  return rest.empty();
}

bool slice(Layout& layout, const View& view, const Shape& whole) {
  for (size_t axis = 0; axis < whole.size(); ++axis) {
    if (view.shape[axis] == whole[axis] && view.steps[axis] == 1) continue;
    const Axis runs = layout.runs(axis, axis + 1);
    if (runs.size() > 1) return false;
    const Size stride = runs.empty() ? 0 : runs[0].stride;
    layout.offset += view.starts[axis] * stride;
    layout.axes[axis] =
        view.shape[axis] == 1 ? Axis{} : Axis{{view.shape[axis], stride * view.steps[axis]}};
  }
  return true;
}

}  // namespace

Layout Layout::of_dense(Value* base, const Shape& shape) {
  Layout layout{base, 0, {{{product(shape), 1}}}};
  reshape(layout, shape);
  return layout;
}

bool Layout::compose(const View& view, const Shape& from) {
  switch (view.kind) {
    case View::Kind::kReshape: return reshape(*this, view.shape);
    case View::Kind::kSlice: return slice(*this, view, from);
    case View::Kind::kTranspose: {
      const std::vector<Axis> before = axes;
      std::ranges::transform(view.axes, axes.begin(), [&](int axis) { return before[axis]; });
      break;
    }
    case View::Kind::kBroadcast:
      for (size_t axis = 0; axis < from.size(); ++axis) {
        if (from[axis] == 1 && view.shape[axis] != 1) axes[axis] = {{view.shape[axis], 0}};
      }
      break;
  }
  return true;
}

Axis Layout::runs(size_t begin, size_t end) const {
  Axis merged;
  for (size_t axis = begin; axis < end; ++axis) {
    for (const Run& run : axes[axis]) {
      if (!merged.empty() && merged.back().stride == run.stride * run.size) {
        merged.back() = {merged.back().size * run.size, run.stride};
      } else {
        merged.push_back(run);
      }
    }
  }
  return merged;
}

bool Layout::is_strided() const {
  return std::ranges::all_of(axes, [](const Axis& axis) { return axis.size() <= 1; });
}

Shape Layout::strides() const {
  Shape result;
  for (const Axis& axis : axes) result.push_back(axis.empty() ? 0 : axis[0].stride);
  return result;
}

bool Layout::is_whole() const {
  const Axis all = runs(0, axes.size());
  const Size count = product(base->shape);
  if (offset != 0 || all.size() > 1) return false;
  return all.empty() ? count == 1 : all[0].stride == 1 && all[0].size == count;
}

bool Layout::is_constant_along(size_t axis) const {
  return std::ranges::all_of(axes[axis], [](const Run& run) { return run.stride == 0; });
}

bool Layout::has_broadcast() const {
  return std::ranges::any_of(runs(0, axes.size()), [](const Run& run) { return run.stride == 0; });
}

Value* behind_views(Value* value) {
  while (value->from<View>() != nullptr) value = value->op->inputs[0];
  return value;
}

Layout trace(Value* value) {
  Value* source = behind_views(value);
  return trace(value, Layout::of_dense(source, source->shape));
}

Layout trace(Value* value, Layout layout) {
  std::vector<const Op*> chain;
  for (; value->from<View>() != nullptr; value = value->op->inputs[0]) chain.push_back(value->op);
  for (size_t step = chain.size(); step-- > 0;) {
    const View& view = *chain[step]->as<View>();
    Value* input = chain[step]->inputs[0];
    if (!layout.compose(view, input->shape)) {
      layout = Layout::of_dense(input, input->shape);
      layout.compose(view, input->shape);
    }
  }
  return layout;
}

bool same_elements(Value* a, Value* b) {
  const Layout left = trace(a);
  const Layout right = trace(b);
  bool same = left.base == right.base && left.offset == right.offset && a->shape == b->shape;
  for (size_t axis = 0; same && axis < a->shape.size(); ++axis) {
    same = std::ranges::equal(left.runs(axis, axis + 1), right.runs(axis, axis + 1),
                              [](const Layout::Run& x, const Layout::Run& y) {
                                return x.size == y.size && x.stride == y.stride;
                              });
  }
  return same;
}

bool is_addressable(Value* value) {
  const Layout layout = trace(value);
  return layout.is_strided() && layout.base->from<View>() == nullptr;
}

}  // namespace reprise
