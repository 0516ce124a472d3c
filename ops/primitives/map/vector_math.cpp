#include "ops/primitives/map/vector_math.h"

#include <algorithm>
#include <array>

#include "ops/primitives/vectorised.h"

// glibc's headers name the vector forms only under -ffast-math.
#if defined(__x86_64__) && !defined(__clang__) && __GLIBC__ == 2
#define RP_HAS_VECTOR_FORM(name) \
  extern "C" [[gnu::simd("notinbranch"), gnu::const]] float name(float) noexcept
RP_HAS_VECTOR_FORM(cosf);
RP_HAS_VECTOR_FORM(expf);
RP_HAS_VECTOR_FORM(sinf);
#if __GLIBC_MINOR__ >= 35
RP_HAS_VECTOR_FORM(erfcf);
RP_HAS_VECTOR_FORM(erff);
RP_HAS_VECTOR_FORM(expm1f);
RP_HAS_VECTOR_FORM(log1pf);
RP_HAS_VECTOR_FORM(tanhf);
#endif
#endif

namespace reprise {
namespace {

constexpr int kBlock = 8;

template <float kFunction(float)>
RP_VECTORISED()
void apply_to_blocks(const float* in, float* out, int64_t blocks) {
  for (; blocks > 0; --blocks, in += kBlock, out += kBlock) {
    std::array<float, kBlock> block;  // `out` may be `in`
#pragma GCC unroll 1
    for (int i = 0; i < kBlock; ++i) block[i] = kFunction(in[i]);
    std::ranges::copy(block, out);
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
