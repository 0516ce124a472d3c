#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "ops/ir/guards.h"
#include "runtime/support/error.h"
#include "tests/unit/dice.h"

namespace reprise {
namespace {

/// A size, and the same arithmetic on plain integers.
struct Twin {
  Size size;
  std::function<int64_t(const Dims&)> plain;
};

Dims random_symbols(Dice& dice, int most) {
  return {dice.between(1, most), dice.between(1, most), dice.between(1, most)};
}

int64_t floored(int64_t a, int64_t b) {
  return std::llround(std::floor(static_cast<double>(a) / static_cast<double>(b)));
}

Twin random_leaf(Dice& dice, const Dims& hints, int least) {
  const int symbol = dice.below(3);
  const int64_t number = dice.between(least, 6);
  if (dice.below(3) == 0) return {number, [=](const Dims&) { return number; }};
  return {Size::symbol(symbol, hints[symbol]), [=](const Dims& s) { return s[symbol]; }};
}

Twin random_size(Dice& dice, const Dims& hints, int depth) {
  if (depth == 0) return random_leaf(dice, hints, -3);
  const int operation = dice.below(4);
  const Twin a = random_size(dice, hints, dice.below(depth));
  const Twin b = operation == 3 ? random_leaf(dice, hints, 1) : random_size(dice, hints, depth - 1);
  switch (operation) {
    case 0: return {a.size + b.size, [=](const Dims& s) { return a.plain(s) + b.plain(s); }};
    case 1: return {a.size - b.size, [=](const Dims& s) { return a.plain(s) - b.plain(s); }};
    case 2: return {a.size * b.size, [=](const Dims& s) { return a.plain(s) * b.plain(s); }};
    default:
      return {floor_div(a.size, b.size),
              [=](const Dims& s) { return floored(a.plain(s), b.plain(s)); }};
  }
}

TEST(Size, AgreesWithIntegersInEveryRequest) {
  Dice dice(1);
  for (int trial = 0; trial < 3000; ++trial) {
    const Dims hints = random_symbols(dice, 12);
    const Twin twin = random_size(dice, hints, 4);
    ASSERT_EQ(twin.size.hint(), twin.plain(hints)) << to_string(twin.size);
    for (int request = 0; request < 8; ++request) {
      const Dims symbols = random_symbols(dice, 12);
      const int64_t value = twin.plain(symbols);
      ASSERT_EQ(twin.size.evaluate(symbols), value) << to_string(twin.size);
      ASSERT_EQ(twin.size.substitute([&](int n, int64_t) { return symbols[n]; }).hint(), value);
      ASSERT_TRUE(!twin.size.is_multiple_of(2) || value % 2 == 0) << to_string(twin.size);
    }
  }
}

TEST(Size, EqualPolynomialsHaveOneSpelling) {
  Dice dice(2);
  for (int trial = 0; trial < 1000; ++trial) {
    const Dims hints = random_symbols(dice, 12);
    const Size a = random_size(dice, hints, 2).size;
    const Size b = random_size(dice, hints, 2).size;
    const Size c = random_size(dice, hints, 2).size;
    ASSERT_TRUE((a + b) * c == c * b + a * c);
    ASSERT_TRUE((a + b - a - b).is_constant());
    ASSERT_TRUE(b.hint() == 0 || exact_div(a * b, b) == a) << to_string(a * b);
  }
}

TEST(Size, DivisionIsExactOnlyIfItIsInEveryRequest) {
  const Size n = Size::symbol(0, 8);
  EXPECT_FALSE(exact_div(n, 2));
  EXPECT_FALSE(n.is_multiple_of(2));
  EXPECT_TRUE(floor_div(n * 4 + 9, 4) == n + 2);
}

TEST(Size, AChainOfStridedWindowsHasOneSpelling) {
  const Size n = Size::symbol(0, 1000);
  const auto after_window = [](const Size& length, int64_t taps, int64_t stride) {
    return floor_div(length - taps, stride) + 1;
  };
  EXPECT_TRUE(after_window(after_window(n, 10, 5), 3, 2) == after_window(n, 20, 10));
}

TEST(Size, OverflowAndDivisionByZeroAreErrors) {
  const Size n = Size::symbol(0, 2);
  EXPECT_THROW((n * n).evaluate(Dims{int64_t{1} << 32}), Error);
  EXPECT_THROW((n + 1).evaluate(Dims{INT64_MAX}), Error);
  EXPECT_THROW(floor_div(7, n).evaluate(Dims{0}), Error);
}

TEST(Guards, HoldExactlyWhereEveryAnswerIsTheSame) {
  Dice dice(3);
  int held = 0;
  for (int trial = 0; trial < 1000; ++trial) {
    const Dims hints = random_symbols(dice, 3);
    Guards guards;
    std::vector<std::function<bool(const Dims&)>> questions;
    for (int count = dice.between(1, 4); count > 0; --count) {
      const Twin a = random_size(dice, hints, dice.below(2));
      const Twin b = random_size(dice, hints, dice.below(3));
      const bool is_less = dice.below(3) == 0;
      questions.emplace_back([=](const Dims& s) {
        return is_less ? a.plain(s) < b.plain(s) : a.plain(s) == b.plain(s);
      });
      ASSERT_EQ(is_less ? guards.less(a.size, b.size) : guards.equal(a.size, b.size),
                questions.back()(hints));
    }
    const Twin other = random_size(dice, hints, 3);
    for (int request = 0; request < 20; ++request) {
      const Dims symbols = random_symbols(dice, 4);
      const bool alike = std::ranges::all_of(
          questions, [&](const auto& ask) { return ask(symbols) == ask(hints); });
      ASSERT_EQ(guards.hold(symbols), alike) << "trial " << trial;
      if (!alike) continue;
      ASSERT_EQ(guards.simplified(other.size).evaluate(symbols), other.plain(symbols));
      ++held;
    }
  }
  EXPECT_GT(held, 2000);
}

TEST(Guards, AFixedSizeBecomesAConstant) {
  const Size n = Size::symbol(0, 5);
  const Size m = Size::symbol(1, 5);
  Guards guards;
  EXPECT_TRUE(guards.equal(n, m));
  EXPECT_EQ(guards.fix(m), 5);
  EXPECT_TRUE(guards.simplified(n * m) == 25);
  EXPECT_FALSE(guards.hold(Dims{6, 6}));
}

}  // namespace
}  // namespace reprise
