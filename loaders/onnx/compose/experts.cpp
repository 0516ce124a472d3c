#include "loaders/onnx/compose/experts.h"

#include "loaders/onnx/compose/elements.h"
#include "ops/primitives/control/regions.h"

namespace reprise {
namespace {

/// The routes, sorted by expert and cut into tiles of one expert each. A tile holds an even share
/// of the routes, so there are at most two for each expert, however uneven the routing is.
struct Tiles {
  Size rows, capacity;
  Value* count;
  Value* slots;  // [tokens, k]: each route's row among those of all the tiles
};

Tiles tile(Builder& b, Value* chosen, int64_t experts) {
  const Size tokens = chosen->dim(0);
  const Size rows = floor_div(product(chosen->shape) + (experts - 1), experts);
  const Expr height = size_expr(rows);
  Value* goes =
      fold_taps(b, Folding::kSum, {experts, tokens}, chosen->dim(1).hint(), [&](const Expr& tap) {
        return cast(equals(lookup(chosen, {position(1), tap}), position(0)), DType::kInt64);
      });
  Value* tiles = b.map((b.reduce({Folding::kSum}, goes, {1}, false) + (height - 1.0)) / height);
  const auto earlier = [&](Value* x) { return b.scan({Folding::kSum, true}, x, x->rank() - 1); };
  const Expr slot =
      lookup(earlier(tiles), {chosen}) * height + lookup(earlier(goes), {chosen, position(0)});
  return {rows, 2 * experts, b.reduce({Folding::kSum}, tiles, {0}, false),
          b.map(chosen->shape, slot)};
}

/// A vector with each route's `value` at its `target`, and zeros elsewhere.
Value* placed(Builder& b, const Shape& routes, const Expr& value, const Expr& target,
              const Size& length) {
  const Size count = product(routes);
  Value* written = b.scatter(b.fill({1, length, 1}, integer_literal(0)),
                             b.reshape(b.map(routes, target), {1, count}),
                             b.reshape(b.map(routes, value), {1, count, 1}));
  return b.reshape(written, {length});
}

}  // namespace

Value* mix_experts(Builder& b, Value* x, const Routing& routing, int64_t count,
                   const Expert& expert) {
  if (product(x->shape) == 0) return b.cast(x, DType::kFloat32);
  const Shape& routes = routing.experts->shape;
  const Tiles tiles = tile(b, routing.experts, count);
  const Expr height = size_expr(tiles.rows);
  const Size all_rows = tiles.capacity * tiles.rows;
  Value* tokens = placed(b, routes, position(0), tiles.slots, all_rows);
  Value* owners = placed(b, routes, routing.experts, tiles.slots / height, tiles.capacity);

  const Body body = add_body(b, {}, [&](Value* index, const std::vector<Value*>& /*states*/) {
    const Expr token = lookup(capture(b, tokens, b.region), {index * height + position(0)});
    Value* rows =
        b.map({tiles.rows, x->dim(1)}, lookup(capture(b, x, b.region), {token, position(1)}));
    return std::vector{expert(row_of(b, owners, index), rows)};
  });
  Value* results = b.reshape(add_loop(b, body, tiles.count, false, tiles.capacity).stacks[0],
                             {all_rows, x->dim(1)});
  return fold_taps(b, Folding::kSum, x->shape, routes[1].hint(), [&](const Expr& tap) {
    const std::vector<Expr> route{position(0), tap};
    return lookup(routing.shares, route) *
           cast(lookup(results, {lookup(tiles.slots, route), position(1)}), DType::kFloat32);
  });
}

}  // namespace reprise
