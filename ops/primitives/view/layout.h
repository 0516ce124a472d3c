#pragma once

#include "ops/ir/graph.h"

namespace reprise {

/// Where the elements of a value lie in a dense `base`, after any chain of views.
///
/// An axis is a list of runs, outermost first, so that it can stand for several axes that a reshape
/// merged. A later reshape can part them again at no cost. An axis of size 1 has no runs.
struct Layout {
  struct Run {
    Size size, stride;
  };
  using Axis = std::vector<Run>;

  /// The result of an op; or a view that the next one could not be composed with, and which has to
  /// be copied.
  Value* base;
  Size offset;
  std::vector<Axis> axes;

  static Layout of_dense(Value* base, const Shape& shape);

  /// Applies a view of a value of the shape `from`. Returns false, and is spoilt, if the result has
  /// no such layout.
  bool compose(const View& view, const Shape& from);

  /// Whether each axis has at most one run.
  bool is_strided() const;
  /// For a strided layout. An axis of size 1 gets 0.
  Shape strides() const;
  /// The runs of the axes [begin, end), with neighbours merged where they can be.
  Axis runs(size_t begin, size_t end) const;
  /// Whether it is all of the base, in the base's order.
  bool is_whole() const;
  bool is_constant_along(size_t axis) const;
  bool has_broadcast() const;
};

/// The first value behind `value` that is no view.
Value* behind_views(Value* value);
Layout trace(Value* value);
/// The same, where what is behind the views is not dense, but lies as `layout` says.
Layout trace(Value* value, Layout layout);
/// Whether the two have one shape, and read the same places.
bool same_elements(Value* a, Value* b);
/// Whether kernels can read the value in place, through strides.
bool is_addressable(Value* value);

}  // namespace reprise
