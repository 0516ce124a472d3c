// MaxRoiPool. A bin of any size is covered by four overlapping blocks whose sides are powers of
// two, and a table holds the maximum of every such block.
#include <bit>

#include "loaders/onnx/compose/elements.h"
#include "loaders/onnx/operator_table.h"

namespace reprise {
namespace {

int64_t level_count(Import& in, const Size& size) {
  return std::bit_width(static_cast<uint64_t>(in.guards.fix(size)));
}

/// Puts an axis of levels in front. Level k holds the maxima of 2^k elements along the axis that
/// is `from_end`, wherever those fit.
Value* with_levels(Import& in, Value* x, int from_end) {
  std::vector<Value*> levels{in.b.unsqueeze(x, 0)};
  const int rank = x->rank() + 1;
  for (int64_t level = 1; level < level_count(in, x->dim(from_end)); ++level) {
    std::vector<Expr> at = positions(rank);
    at[rank + from_end] = at[rank + from_end] + integer_literal(int64_t{1} << (level - 1));
    levels.push_back(in.b.map(maximum(levels.back(), lookup(levels.back(), at))));
  }
  return in.b.concat(levels, 0);
}

/// A bin along one axis, as two blocks of one level.
struct Cover {
  Expr level, first, second, is_empty;
};

Cover cover(Import& in, const Expr& low, const Expr& high, const Expr& bin, int64_t bins,
            const Size& size) {
  const auto pixel = [&](const Expr& x) {  // halves round away from zero
    const Expr scaled = widened(x) * in.real("spatial_scale", 1);
    return of(Fn::kSign, scaled) * of(Fn::kFloor, of(Fn::kAbs, scaled) + 0.5);
  };
  const Expr start = pixel(low);
  const Expr step = maximum(pixel(high) - start + 1.0, 1.0) / static_cast<double>(bins);
  const auto edge = [&](Fn rounding, const Expr& number) {
    const Expr at = cast(start + of(rounding, cast(number, step.dtype()) * step), DType::kInt64);
    return minimum(maximum(at, 0.0), size_expr(size));
  };
  const Expr begin = edge(Fn::kFloor, bin);
  const Expr end = edge(Fn::kCeil, bin + 1.0);
  Expr level = integer_literal(0);
  for (int64_t next = 1; next < level_count(in, size); ++next)
    level = level + cast(integer_literal(int64_t{1} << next) <= end - begin, DType::kInt64);
  return {level, begin, end - call(Fn::kShiftLeft, {integer_literal(1), level}), end <= begin};
}

Results max_roi_pool(Import& in) {
  Value* image = in.input_of_rank(0, 4);
  Value* regions = in.input_of_shape(1, {in.input_of_rank(1, 2)->dim(0), 5});
  const auto bins = in.attribute<Dims>("pooled_shape");
  expect(bins.size() == 2 && bins[0] > 0 && bins[1] > 0, "{} is not a height and a width", bins);
  const auto field = [&](int64_t index) {
    return lookup(regions, {position(0), integer_literal(index)});
  };
  const Cover y = cover(in, field(2), field(4), position(2), bins[0], image->dim(2));
  const Cover x = cover(in, field(1), field(3), position(3), bins[1], image->dim(3));
  const Expr sample = checked_offset(cast(field(0), DType::kInt64), image->dim(0));
  Value* table = with_levels(in, with_levels(in, image, -1), -2);
  const auto across = [&](const Expr& row) {
    return maximum(lookup(table, {y.level, x.level, sample, position(1), row, x.first}),
                   lookup(table, {y.level, x.level, sample, position(1), row, x.second}));
  };
  return in.b.map({regions->dim(0), image->dim(1), bins[0], bins[1]},
                  where(!(y.is_empty | x.is_empty), maximum(across(y.first), across(y.second))));
}

}  // namespace

OperatorTable region_pooling_operators() { return {{"MaxRoiPool", 1, 2, 2, max_roi_pool}}; }

}  // namespace reprise
