// Work on the rows that a mask picks, done on all rows instead, so that nothing needs their count.
#pragma once

#include <unordered_map>

#include "ops/ir/builder.h"

namespace reprise {

/// Ops are first built for an unknown count of rows, which is a symbol of its own. If they treat
/// each row alone, and never ask how many there are or which comes where, they can be built again
/// with a row for each element of the mask. The rows that it does not pick then raise no fault.
class MaskedRows {
 public:
  /// Builds an op for all rows from the inputs that have them, or gives null for the usual way.
  using Rebuild = std::function<Value*(const Op& op, const std::vector<Value*>& inputs)>;

  /// Any number that is not zero is true.
  MaskedRows(Builder& b, Value* mask);
  MaskedRows(const MaskedRows&) = delete;
  MaskedRows& operator=(const MaskedRows&) = delete;
  ~MaskedRows() { b_.guards.forget(symbol_); }

  /// A value that no program may read.
  static Value* stand_in(Builder& b, const Type& type);
  /// A stand-in for the picked rows of `all`, whose first axes are those of the mask.
  Value* pick(Value* all);
  /// `rows`, made again for all rows. Fails with kUnsupported if they were not made row by row.
  Value* for_all(Value* rows, const Rebuild& rebuild);
  /// `data`, with `rows` in place of the picked ones.
  Value* put_back(Value* data, Value* rows);
  /// Fails with kUnsupported if the values depend on a stand-in or on the count, or a decision did.
  void require_independent(std::span<Value* const> values) const;

  const Shape& shape() const { return mask_->shape; }
  int symbol() const { return symbol_; }
  Size count() const { return Size::symbol(symbol_, 2); }

 private:
  bool is_older(const Value* value) const { return value->id < first_id_; }
  bool uses_count(const Op& op) const;
  Shape with_rows(const Value* whole, const Size& rows) const;
  int row_axis(const Value* value) const;
  Value* for_all_rows(const Op& op, const Rebuild& rebuild);
  void check_view(const Op& op, int axis) const;
  void check_map(const Op& op, int axis) const;
  Expr without_faults(const Expr& element, int axis, int rank);

  Builder& b_;
  Value* mask_;
  int first_id_, symbol_;
  std::unordered_map<const Value*, Value*> all_rows_;  // for each value that has the picked ones
};

}  // namespace reprise
