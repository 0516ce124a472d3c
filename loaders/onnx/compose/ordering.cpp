#include "loaders/onnx/compose/ordering.h"

#include "loaders/onnx/compose/elements.h"

namespace reprise {
namespace {

Expr flipped(const Expr& index, int64_t bits) {
  return call(Fn::kXor, {index, integer_literal(bits)});
}

/// A bitonic network over positions. Those beyond the axis's end fill it up, and come last.
class SortingNetwork {
 public:
  SortingNetwork(Builder& b, Value* keys, bool largest)
      : b_(b), keys_(keys), largest_(largest), last_(keys->rank() - 1), shape_(keys->shape) {
    shape_.back() = power_of_two_above(b.guards, keys->dim(-1));
    order_ = b.map(shape_, position(last_));
  }

  /// Sorts runs of `kept`, then keeps the better half of each two runs until one is left.
  Value* best(int64_t kept) {
    for (int64_t run = 2; run <= kept; run *= 2) {
      exchange(run - 1);
      sort_bitonic_runs(run / 2);
    }
    while (shape_.back().hint() > kept) {
      shape_.back() = shape_.back().hint() / 2;
      const Expr place = position(last_) * 2.0 - position(last_) % integer_literal(kept);
      const Expr own = read(order_, place);
      const Expr other = read(order_, flipped(place, 2 * kept - 1));
      order_ = b_.map(shape_, select(precedes(own, other), own, other));
      sort_bitonic_runs(kept);
    }
    return order_;
  }

 private:
  void sort_bitonic_runs(int64_t run) {
    for (int64_t distance = run / 2; distance > 0; distance /= 2) exchange(distance);
  }

  /// Orders each two places that differ in these bits.
  void exchange(int64_t bits) {
    const Expr place = position(last_);
    const Expr partner = flipped(place, bits);
    const Expr own = read(order_, place);
    const Expr other = read(order_, partner);
    order_ = b_.map(shape_, select(equals(precedes(own, other), place < partner), own, other));
  }

  Expr read(Value* table, const Expr& place) const {
    std::vector<Expr> at = positions(last_);
    at.push_back(place);
    return lookup(table, at);
  }

  Expr outranks(const Expr& a, const Expr& b) const {
    const Expr& low = largest_ ? b : a;
    const Expr& high = largest_ ? a : b;
    if (!is_float(a.dtype())) return low < high;
    return (low < high) | (of(Fn::kIsNan, high) & (!of(Fn::kIsNan, low)));
  }

  Expr precedes(const Expr& i, const Expr& j) const {
    const Expr a = read(keys_, i);
    const Expr b = read(keys_, j);
    const Expr both_real = maximum(i, j) < size_expr(keys_->dim(-1));
    return select(both_real, outranks(a, b) | ((i < j) & (!outranks(b, a))), i < j);
  }

  Builder& b_;
  Value* keys_;
  bool largest_;
  int last_;
  Shape shape_;
  Value* order_;
};

}  // namespace

int64_t power_of_two_above(Guards& guards, const Size& size) {
  int64_t result = 1;
  while (result < size.hint()) result *= 2;
  guards.less(result, size);  // the same power serves any smaller size
  return result;
}

Value* sorted_positions(Builder& b, Value* x, const Size& count, bool largest) {
  const int64_t kept = power_of_two_above(b.guards, count);
  return b.slice(SortingNetwork(b, x, largest).best(kept), x->rank() - 1, 0, count);
}

Value* inclusive_scan(Builder& b, Fn merge, Value* x, int axis, bool reverse,
                      const ScanFilter& in_same_run) {
  constexpr int64_t kTaps = 16;
  constexpr int64_t kLeastDynamicReach = 4096;  // so that one variant serves the usual lengths
  const Size size = x->dim(axis);
  const auto falls_short = [&](int64_t reach) {
    return (!size.is_constant() && reach < kLeastDynamicReach) || b.guards.less(reach, size);
  };
  for (int64_t reach = 1; falls_short(reach); reach *= kTaps) {
    Expr total = lookup(x, positions(x->rank()));
    for (int64_t distance = reach; distance < reach * kTaps; distance += reach) {
      if (size.is_constant() && distance >= size.hint()) break;
      std::vector<Expr> at = positions(x->rank());
      at[axis] = at[axis] + integer_literal(reverse ? distance : -distance);
      Expr counts = reverse ? at[axis] < size_expr(size) : 0.0 <= at[axis];
      if (in_same_run) counts = counts & in_same_run(at);
      total = select(counts, call(merge, {lookup(x, at), total}), total);
    }
    x = b.map(x->shape, total);
  }
  return x;
}

}  // namespace reprise
