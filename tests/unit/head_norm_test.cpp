// Which norms a cached attention takes over. tests/generation checks the results.
#include <gtest/gtest.h>

#include <algorithm>

#include "graphs/passes/cached_attention.h"
#include "graphs/passes/passes.h"

namespace reprise {
namespace {

/// The norms that are left of two, which are along `axis` of the projections [1, 3, 16, width].
int64_t norms_left(int64_t width, int axis, bool centred) {
  ConstantPool pool;
  Graph graph(pool);
  Builder b(graph);
  const auto heads = [&](int port) {
    Value* x = b.move_axis(b.input(port, DType::kFloat32, {1, 3, 16, width}), axis, 3);
    return b.move_axis(b.move_axis(b.norm(x, 3, centred, 1e-6), 3, axis), 2, 1);
  };
  const Shape shape{1, 16, 3, width};
  const CachedAttentionParts parts{
      CachedAttention{shape, 16, {0, 0}, 3, 0, 1.0, {}, true},
      {b.input(0, DType::kInt64, {1}), b.input(1, DType::kInt64, {1, 2})},
      {heads(2), heads(3), b.input(4, DType::kFloat32, shape)}};
  graph.outputs.push_back(parts.build(b));
  Rewriter::sweep(graph, fuse_head_norms);
  return std::ranges::count_if(graph.live_ops(),
                               [](const Op* op) { return op->as<Norm>() != nullptr; });
}

TEST(HeadNorms, AnRmsNormOfEachHeadIsFused) { EXPECT_EQ(norms_left(16, 3, false), 0); }

TEST(HeadNorms, OthersStay) {
  EXPECT_EQ(norms_left(16, 3, true), 2);
  EXPECT_EQ(norms_left(16, 2, false), 2);
  EXPECT_EQ(norms_left(24, 3, false), 2);
}

}  // namespace
}  // namespace reprise
