// The GPU's RmsNorm body, run on the host at the warp sizes of several makers' cards.
#include <gtest/gtest.h>

#include <cmath>

#include "ops/primitives/norm/device/norm.h"
#include "tests/unit/dice.h"
#include "tests/unit/host_vendor.h"

namespace reprise {
namespace {

constexpr int kVectorWidth = 4;
constexpr int kThreads = 128;

template <class T, class W>
struct Arguments {
  const T* x;
  const W* weight;
  T* out;
  int rows, columns, row_stride;
  float epsilon;
};

// The two formulas, as KernelWriter would write them.
template <class T>
struct ReadRow {
  using Result = T;
  static constexpr int kWidth = kVectorWidth;

  static int load_columns(const auto& /*args*/, int /*column*/) { return 0; }
  static auto load_cells(const auto& args, int row, int column) {
    return load_lanes_if<T, kWidth>(true, args.x + row * args.row_stride + column);
  }
  static auto apply(const auto& /*args*/, int /*row*/, int /*column*/, int /*columns*/,
                    const auto& cells, int /*core*/) {
    return cells;
  }
};

template <class W>
struct ApplyWeight {
  using Columns = Vector<float, kVectorWidth>;
  static constexpr bool kColumnsAreConstant = true;

  static Columns load_columns(const auto& args, int column) {
    return load_lanes_if<W, kVectorWidth>(true, args.weight + column);
  }
  static int load_cells(const auto& /*args*/, int /*row*/, int /*column*/) { return 0; }
  static auto apply(const auto& /*args*/, int /*row*/, int /*column*/, const Columns& weight,
                    int /*cells*/, const auto& core) {
    return lanes<kVectorWidth>([&](int i) { return core[i] * weight[i]; });
  }
};

template <class T>
std::vector<T> random_values(int count, float mean, float spread) {
  Dice dice(count);
  std::normal_distribution<float> normal(mean, spread);
  std::vector<T> values(count);
  for (T& value : values) value = convert<T>(normal(dice.engine()));
  return values;
}

template <class T, class W>
double largest_error(const Arguments<T, W>& args) {
  double largest = 0;
  for (int row = 0; row < args.rows; ++row) {
    const T* x = args.x + row * args.row_stride;
    double squares = 0;
    for (int i = 0; i < args.columns; ++i) squares += std::pow(convert<double>(x[i]), 2);
    for (int i = 0; i < args.columns; ++i) {
      const double wanted = convert<double>(x[i]) * convert<double>(args.weight[i]) /
                            std::sqrt(squares / args.columns + args.epsilon);
      const double error = std::abs(convert<double>(args.out[row * args.columns + i]) - wanted);
      largest = fn::max(error, largest);  // it keeps a NaN
    }
  }
  return largest;
}

template <int kWarpSize, class T, class W = T>
struct Setting {
  template <int kTeam, int kHeld>
  static void check(int rows, int columns, int row_stride) {
    constexpr double kBound = kSame<T, float> ? 1e-4 : kSame<T, Half> ? 1e-2 : 2e-2;
    constexpr NormLayout kLayout{kThreads, kTeam, kHeld, false, false};
    using Vendor = HostVendor<kWarpSize>;
    const std::vector<T> x = random_values<T>(rows * row_stride, 0, 2e-3F);  // so epsilon matters
    const std::vector<W> weight = random_values<W>(columns, 1, 0.1F);
    for (const float epsilon : {1e-5F, 1e-6F}) {
      std::vector<T> out((rows + 1) * columns, convert<T>(NAN));
      const Arguments<T, W> args{x.data(), weight.data(), out.data(), rows,
                                 columns,  row_stride,    epsilon};
      Vendor::launch((rows * kTeam + kThreads - 1) / kThreads, kThreads, [&] {
        normalise_rows<Vendor, kLayout, ReadRow<T>, ApplyWeight<W>>(args, [](auto&&...) {});
      });
      EXPECT_LT(largest_error(args), kBound) << rows << "x" << columns << ", epsilon " << epsilon;
      EXPECT_TRUE(std::isnan(convert<float>(out[rows * columns]))) << "a write past the last row";
    }
  }
};

template <class>
struct RmsNormBody : testing::Test {};
using Settings = testing::Types<Setting<32, float>, Setting<32, Half>, Setting<32, BFloat16>,
                                Setting<64, float>, Setting<64, Half>, Setting<64, BFloat16>,
                                Setting<32, BFloat16, float>, Setting<64, Half, float>>;
TYPED_TEST_SUITE(RmsNormBody, Settings);

TYPED_TEST(RmsNormBody, SeveralRowsToAWarp) {
  TypeParam::template check<8, 4>(1, 64, 64);
  TypeParam::template check<8, 4>(2, 128, 128);
  TypeParam::template check<8, 4>(4 * 48, 64, 64);
}

TYPED_TEST(RmsNormBody, SeveralWarpsToARow) {
  TypeParam::template check<128, 4>(2 * 4, 2048, 2048);
}

// A team of 64 is one warp on some cards and two on others.
TYPED_TEST(RmsNormBody, StridedRowsThatAreNotHeld) {
  TypeParam::template check<64, 0>(3, 300, 328);
}

}  // namespace
}  // namespace reprise
