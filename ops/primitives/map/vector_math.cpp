#include "ops/primitives/map/vector_math.h"

#include <algorithm>
#include <array>

#include "ops/primitives/vectorised.h"

// glibc's headers name the vector forms only under -ffast-math.
#if defined(__x86_64__) && !defined(__clang__) && __GLIBC__ == 2 && __GLIBC_MINOR__ >= 35
#define RP_DECLARE(name) \
  extern "C" [[gnu::simd("notinbranch"), gnu::const]] float name(float) noexcept;
// clang-format off
RP_DECLARE(cosf) RP_DECLARE(erfcf) RP_DECLARE(erff) RP_DECLARE(expf)
RP_DECLARE(expm1f) RP_DECLARE(log1pf) RP_DECLARE(sinf) RP_DECLARE(tanhf)
// clang-format on
#undef RP_DECLARE
#endif

        namespace reprise {
  namespace {

  constexpr int kBlock = 8;

  template <float kFunction(float)>
  RP_VECTORISED()
  void apply_to_blocks(const float* in, float* out, int64_t blocks) {
    for (; blocks > 0; --blocks, in += kBlock, out += kBlock) {
#pragma GCC ivdep
#pragma GCC unroll 1
      for (int i = 0; i < kBlock; ++i) out[i] = kFunction(in[i]);
    }
  }

  /// The last elements are padded to a whole block, so that no result depends on its place.
  template <float kFunction(float)>
  void apply(const float* in, float* out, int64_t count) {
    const int64_t left = count % kBlock;
    apply_to_blocks<kFunction>(in, out, count / kBlock);
    if (left == 0) return;
    std::array<float, kBlock> last{};
    std::copy_n(in + count - left, left, last.data());
    apply_to_blocks<kFunction>(last.data(), last.data(), 1);
    std::copy_n(last.data(), left, out + count - left);
  }

  /// A masked score would send its whole vector down the library's slow path.
  float softmax_exp(float x) {
    constexpr float kVanishes = -104;
    const float power = fn::exp(x < kVanishes ? 0.0F : x);
    return x < kVanishes ? 0.0F : power;
  }

  }  // namespace

  bool apply_activation(const Token& term, const float* in, float* out, int64_t count) {
    switch (term.fn) {
      case Fn::kCos: apply<fn::cos>(in, out, count); return true;
      case Fn::kErf: apply<fn::erf>(in, out, count); return true;
      case Fn::kExpm1: apply<fn::expm1>(in, out, count); return true;
      case Fn::kLog1p: apply<fn::log1p>(in, out, count); return true;
      case Fn::kSigmoid: apply<fn::sigmoid>(in, out, count); return true;
      case Fn::kSin: apply<fn::sin>(in, out, count); return true;
      case Fn::kTanh: apply<fn::tanh>(in, out, count); return true;
      case Fn::kGelu:
        is_half_width(term.dtype) ? apply<fn::gelu_half>(in, out, count)
                                  : apply<fn::gelu>(in, out, count);
        return true;
      default: return false;
    }
  }

  void exponentiate(std::span<float> row) {
    apply<softmax_exp>(row.data(), row.data(), std::ssize(row));
  }

  void exponentiate(std::span<double> row) {
    for (double& x : row) x = fn::exp(x);
  }

}  // namespace reprise
