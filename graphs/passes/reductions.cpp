// Rules that change the order in which a reduction meets its elements.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "graphs/passes/passes.h"
#include "ops/primitives/view/layout.h"

namespace reprise {
namespace {

bool takes_any_order(const Op& op) {
  const auto* reduce = op.as<Reduce>();
  return reduce != nullptr && reduce->kind < Folding::kArgMin && !op.outputs[0]->is_constant;
}

/// A factor of the length of `x`'s rows: near its root, or else one of the axes that it merges.
Size factor_of_length(const Value* x) {
  const Size& length = x->dim(-1);
  if (!length.is_constant()) {
    const bool merges = x->from<View>() != nullptr && x->op->inputs[0]->rank() > 0;
    return merges && exact_div(length, x->op->inputs[0]->dim(-1)) ? x->op->inputs[0]->dim(-1) : 1;
  }
  auto factor = static_cast<int64_t>(std::sqrt(length.hint()));
  while (length.hint() % factor != 0) --factor;
  return length.hint() / factor;
}

}  // namespace

void reduce_in_memory_order(Rewriter& r, const Op& op) {
  if (!takes_any_order(op)) return;
  Value* x = op.inputs[0];
  const int last = x->rank() - 1;
  const Layout::Axis runs = trace(x).runs(last, last + 1);
  if (runs.size() < 2) return;
  Shape parted = op.outputs[0]->shape;
  for (const Layout::Run& run : runs) parted.push_back(run.size);
  std::vector<int> order(parted.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(std::span(order).subspan(last), std::greater(),
                           [&](int axis) { return r.graph.typical(runs[axis - last].stride); });
  Value* ordered = r.reshape(r.transpose(r.reshape(x, parted), order), x->shape);
  if (is_addressable(ordered)) r.replace(op, r.add(op.attributes, {ordered})[0]);
}

void split_long_reduction(Rewriter& r, const Op& op) {
  constexpr int64_t kColumnsOfBlock = 32;
  constexpr int64_t kBlocksToFillCard = 64;
  constexpr int64_t kMostElementsOfBlock = 1 << 17;  // these take about as long as another launch
  constexpr int64_t kLeastFactor = 8;
  if (!takes_any_order(op)) return;
  Value* x = op.inputs[0];
  // Partial results in 16 bits would be rounded. A map that only this reads may never be stored.
  if (!is_float(x->dtype) || is_half_width(x->dtype) || !is_addressable(x) ||
      (x->from<Map>() != nullptr && x->uses == 1))
    return;
  const int last = x->rank() - 1;
  const bool goes_down_columns = last > 0 && trace(x).strides()[last - 1] == 1;
  const int64_t results = r.graph.typical(product(op.outputs[0]->shape));
  const int64_t together = goes_down_columns ? kColumnsOfBlock : 1;
  if (results >= kBlocksToFillCard * together ||
      r.graph.typical(x->dim(last)) <= kMostElementsOfBlock / together)
    return;
  const Size inner = factor_of_length(x);
  const Size outer = exact_div(x->dim(last), inner).value();
  if (std::min(r.graph.typical(inner), r.graph.typical(outer)) < kLeastFactor) return;

  Shape parted = op.outputs[0]->shape;
  parted.insert(parted.end(), {outer, inner});
  const int columns = goes_down_columns ? last - 1 : last;  // which stay innermost in between
  Value* parts = r.add(op.attributes, {r.move_axis(r.reshape(x, parted), last, columns)})[0];
  r.replace(op, r.add(op.attributes, {r.move_axis(parts, columns, last)})[0]);
}

}  // namespace reprise
