#pragma once

#include "ops/ir/expr.h"

namespace reprise {

/// An index that is the position along an axis, less `shift`.
struct ShiftedIndex {
  int axis;
  Size shift;
};
std::optional<ShiftedIndex> as_shifted_index(const Expr& index);

/// A lookup that lays its table into the map as one block, as padding and concatenation do.
struct ShiftedRead {
  Value* table;
  std::vector<int> axes;  // for each of the map's, the table's axis, or -1 if it has none
  Shape starts, sizes;    // of the block, along the map's axes
};
std::optional<ShiftedRead> as_shifted_read(const Expr& lookup, int rank);

/// The size that a literal or a size stands for.
std::optional<Size> as_size(const Expr& x);

}  // namespace reprise
