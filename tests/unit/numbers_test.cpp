// The scalar code that the host and the GPU share.
#include <gtest/gtest.h>

#include <cmath>
#include <limits>
#include <numbers>

#include "ops/primitives/map/device/functions.h"

namespace reprise {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr uint16_t kSign = 0x8000;

template <class T>
struct Format : testing::Test {
  static constexpr int kFractionBits = kSame<T, Half> ? 10 : 7;
  static constexpr int kBias = kSame<T, Half> ? 15 : 127;
  static constexpr int kInfinityBits = 0x7fff >> kFractionBits << kFractionBits;

  /// IEEE 754's formula. Infinity's bits give the next power of two, as rounding needs.
  static double value_of(int bits) {
    const int exponent = bits >> kFractionBits;
    const double fraction = std::ldexp(bits % (1 << kFractionBits), -kFractionBits);
    return exponent == 0 ? std::ldexp(fraction, 1 - kBias)
                         : std::ldexp(1 + fraction, exponent - kBias);
  }
  static float widened(int bits) {
    return static_cast<float>(bits_as<T>(static_cast<uint16_t>(bits)));
  }
};
using HalfWidths = testing::Types<Half, BFloat16>;
TYPED_TEST_SUITE(Format, HalfWidths);

TYPED_TEST(Format, EveryValueWidensExactly) {
  for (int bits = 0; bits < kSign; ++bits) {
    const float wide = this->widened(bits);
    ASSERT_EQ(std::isnan(wide), bits > this->kInfinityBits) << bits;
    if (bits > this->kInfinityBits) continue;
    ASSERT_EQ(wide, bits == this->kInfinityBits ? kInfinity : this->value_of(bits)) << bits;
    ASSERT_EQ(bits_as<uint32_t>(this->widened(bits | kSign)), bits_as<uint32_t>(-wide)) << bits;
  }
}

TYPED_TEST(Format, EveryGapRoundsToTheNearestWithTiesToEven) {
  for (int low = 0; low < this->kInfinityBits; ++low) {
    const auto tie = static_cast<float>((this->value_of(low) + this->value_of(low + 1)) / 2);
    for (const auto& [value, bits] :
         {std::pair(this->widened(low), low), std::pair(std::nextafter(tie, 0.0F), low),
          std::pair(tie, low + low % 2), std::pair(std::nextafter(tie, kInfinity), low + 1)}) {
      ASSERT_EQ(TypeParam(value).bits, bits) << value;
      ASSERT_EQ(TypeParam(-value).bits, bits | kSign) << value;
    }
  }
}

TYPED_TEST(Format, InfinityAndNanSurviveNarrowing) {
  for (const float huge : {std::numeric_limits<float>::max(), kInfinity})
    EXPECT_EQ(TypeParam(huge).bits, this->kInfinityBits);
  for (const uint32_t nan : {0x7f800001U, 0x7fc00000U, 0x7fffffffU, 0xffffffffU})
    EXPECT_TRUE(std::isnan(static_cast<float>(TypeParam(bits_as<float>(nan))))) << nan;
}

TEST(Convert, FloatsTruncateAndSaturate) {
  EXPECT_EQ(convert<int32_t>(-2.9F), -2);
  EXPECT_EQ(convert<int64_t>(kInfinity), INT64_MAX);
  EXPECT_EQ(convert<int64_t>(-1e30), INT64_MIN);
  EXPECT_EQ(convert<uint64_t>(0x1p63), uint64_t{1} << 63);
  EXPECT_EQ(convert<uint64_t>(1e30), UINT64_MAX);
  EXPECT_EQ(convert<int32_t>(std::nanf("")), 0);
  EXPECT_TRUE(convert<bool>(Half(0.25F)));
}

TEST(SigmoidHalf, FollowsTheLogisticFunction) {
  for (int step = -8600; step <= 9000; ++step) {
    const float x = static_cast<float>(step) / 100;
    const double wanted = 1 / (1 + std::exp(-double{x}));
    ASSERT_NEAR(fn::sigmoid_half(x), wanted, 1e-5 * wanted) << x;
  }
  EXPECT_EQ(fn::sigmoid_half(kInfinity), 1);
  EXPECT_EQ(fn::sigmoid_half(-kInfinity), 0);
  EXPECT_TRUE(std::isnan(fn::sigmoid_half(std::nanf(""))));
}

TEST(GeluHalf, FollowsErfcAtEveryFiniteInput) {
  constexpr double kLeastNormalHalf = 0x1p-14;
  for (int bits = 0; bits <= 0xffff; ++bits) {
    const auto word = static_cast<uint16_t>(bits);
    for (const float x :
         {convert<float>(bits_as<Half>(word)), convert<float>(bits_as<BFloat16>(word))}) {
      if (!std::isfinite(x)) continue;
      const double wanted = x / 2.0 * std::erfc(-x / std::numbers::sqrt2);
      ASSERT_NEAR(fn::gelu_half(x), wanted, 1e-5 * std::max(std::abs(wanted), kLeastNormalHalf))
          << x;
    }
  }
  EXPECT_EQ(fn::gelu_half(kInfinity), kInfinity);
  EXPECT_TRUE(std::isnan(fn::gelu_half(std::nanf(""))));
}

}  // namespace
}  // namespace reprise
