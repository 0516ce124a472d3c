#include "ops/ir/shifted_read.h"

namespace reprise {

std::optional<Size> as_size(const Expr& x) {
  if (x.fn() == Fn::kSize) return x.token().size;
  if (x.fn() == Fn::kLiteral && x.dtype() == DType::kInt64) return x.token().integer;
  return std::nullopt;
}

std::optional<ShiftedIndex> as_shifted_index(const Expr& index) {
  if (index.fn() == Fn::kIndex) return ShiftedIndex{static_cast<int>(index.token().integer), 0};
  if (index.fn() != Fn::kAdd && index.fn() != Fn::kSub) return std::nullopt;
  const std::optional<Size> amount = as_size(index[1]);
  const bool is_small = amount && INT32_MIN < amount->hint() && amount->hint() < INT32_MAX;
  std::optional<ShiftedIndex> inner = is_small ? as_shifted_index(index[0]) : std::nullopt;
  if (inner) inner->shift += *amount * (index.fn() == Fn::kSub ? 1 : -1);
  return inner;
}

std::optional<ShiftedRead> as_shifted_read(const Expr& lookup, int rank) {
  if (lookup.fn() != Fn::kLookup) return std::nullopt;
  ShiftedRead read{lookup.value(), std::vector(rank, -1), Shape(rank, 0), Shape(rank, 1)};
  for (int axis = 0; axis < read.table->rank(); ++axis) {
    if (read.table->dim(axis) == 1 && lookup[axis].as_literal() == 0) continue;
    const std::optional<ShiftedIndex> index = as_shifted_index(lookup[axis]);
    if (!index || read.axes[index->axis] >= 0) return std::nullopt;
    read.axes[index->axis] = axis;
    read.starts[index->axis] = index->shift;
    read.sizes[index->axis] = read.table->dim(axis);
  }
  return read;
}

}  // namespace reprise
