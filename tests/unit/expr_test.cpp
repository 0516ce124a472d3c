#include "ops/ir/expr.h"

#include <gtest/gtest.h>

namespace reprise {
namespace {

TEST(Transform, AppliesItsRuleOnceToAnArgumentThatItsNodeFoldsTo) {
  const Expr element = select(position(1) < 1.0, integer_literal(7), position(0));
  const Expr moved = transform(element, [](const Expr& node) {
    if (node.fn() != Fn::kIndex) return node;
    return node.token().integer == 0 ? position(1) : integer_literal(3);
  });
  EXPECT_TRUE(same_tree(moved, position(1)));
}

}  // namespace
}  // namespace reprise
