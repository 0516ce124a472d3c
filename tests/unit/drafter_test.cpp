// When a draft is made or expected, which depends on times that tests/generation cannot set.
#include "engine/generation/in_place/drafter.h"

#include <gtest/gtest.h>

namespace reprise {
namespace {

using Tokens = std::vector<int32_t>;
constexpr Drafter::Seconds kStep{1};

TEST(Drafter, ADraftThatDoesNotPayDoublesTheMatch) {
  const Tokens tokens{1, 2, 3, 4, 5, 9, 2, 3};
  Drafter drafter;
  drafter.note_plain_steps(1, kStep);
  EXPECT_EQ(drafter.draft(tokens, 2), (Tokens{4, 5}));
  drafter.note_verification(2, 3 * kStep);
  EXPECT_EQ(drafter.draft(tokens, 2), Tokens());
  EXPECT_FALSE(drafter.expects_a_draft());
}

TEST(Drafter, AnotherIsExpectedForFourStepsAfterOneThatPaid) {
  Drafter drafter;
  drafter.note_plain_steps(1, kStep);
  drafter.note_verification(8, 2 * kStep);
  drafter.note_plain_steps(3, 3 * kStep);
  EXPECT_TRUE(drafter.expects_a_draft());
  drafter.note_plain_steps(1, kStep);
  EXPECT_FALSE(drafter.expects_a_draft());
}

}  // namespace
}  // namespace reprise
