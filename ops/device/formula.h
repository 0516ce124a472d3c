// What generated formulas are made of. The host compiler can read this file too.
//
// KernelWriter::formula writes a struct F with this interface, for kWidth neighbouring columns of
// one row. Loading is apart from computing so that a kernel can start its loads early.
//
//   F::Result                                            the type to store
//   F::load_columns(args, column)                        operands that all rows share
//   F::load_cells(args, row, column)                     the other operands
//   F::apply(args, row, column, columns, cells, core)    a Vector of lanes, or of 8-bit codes
//   F::kColumnsAreConstant                               load_columns may precede wait_for_inputs
//   F::kChecksRange                                      apply may report a float16 overflow
#pragma once

#include "ops/primitives/map/device/functions.h"

#ifdef __CUDACC_RTC__
#define RP_UNROLL _Pragma("unroll")
#else
#define RP_UNROLL
#endif

namespace reprise {

/// The greatest power of two that divides the size, up to that of the widest load.
constexpr unsigned vector_alignment(unsigned bytes) { return bytes < 16 ? bytes & -bytes : 16; }

template <class T, int kCount>
struct alignas(vector_alignment(sizeof(T) * kCount)) Vector {
  T items[kCount];

  RP_INLINE T& operator[](int i) { return items[i]; }
  RP_INLINE const T& operator[](int i) const { return items[i]; }
};

template <int kCount, class Element>
RP_INLINE auto lanes(const Element& element) {
  Vector<decltype(element(0)), kCount> result;
  RP_UNROLL
  for (int i = 0; i < kCount; ++i) result[i] = element(i);
  return result;
}

/// Whole words of the same size. The compiler moves these in one instruction and keeps them packed.
template <class V>
struct WordsOf {
  using Type = V;
};
template <class V>
  requires(sizeof(V) >= 4)
struct WordsOf<V> {
  using Type = Vector<uint32_t, sizeof(V) / 4>;
};

template <int kCount, class T>
RP_INLINE Vector<T, kCount> load_vector(const T* from) {
  using Words = typename WordsOf<Vector<T, kCount>>::Type;
  const Words words = *reinterpret_cast<const Words*>(from);
  return bits_as<Vector<T, kCount>>(words);
}

/// For operands that are streamed through once. It asks the L2 cache for the neighbouring bytes
/// too, since a GEMM's epilogue visits a row 64 bytes at a time and DRAM is slow at that size.
template <int kCount, class T>
RP_INLINE Vector<T, kCount> stream_vector(const T* from) {
#ifdef __CUDACC_RTC__
  if constexpr (sizeof(T) * kCount == 16) {
    Vector<uint32_t, 4> words;
    asm volatile("ld.global.L2::256B.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "l"(from));
    return bits_as<Vector<T, kCount>>(words);
  }
#endif
  return load_vector<kCount>(from);
}

template <int kCount, class T, class Stride>
RP_INLINE Vector<T, kCount> load_strided(const T* from, Stride stride) {
  return lanes<kCount>([&](int i) { return from[i * stride]; });
}

template <class T, int kCount, class Stored>
RP_INLINE Vector<Lane<T>, kCount> load_lanes_if(bool inside, const Stored* from) {
  using Words = typename WordsOf<Vector<Stored, kCount>>::Type;
  const Words words = inside ? *reinterpret_cast<const Words*>(from) : Words{};
  const auto stored = bits_as<Vector<Stored, kCount>>(words);
  return lanes<kCount>([&](int i) { return narrow<T>(stored[i]); });
}

/// Two floats as 16-bit floats in one word, the first in its low half.
template <class T>
RP_INLINE uint32_t pack(float low, float high) {
#ifdef __CUDACC_RTC__
  uint32_t word;
  if constexpr (kSame<T, Half>) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  }
  return word;
#else
  return T(low).bits | static_cast<uint32_t>(T(high).bits) << 16;
#endif
}

template <class T, class From, int kCount>
RP_INLINE void store_vector(T* to, const Vector<From, kCount>& values) {
  using Words = typename WordsOf<Vector<T, kCount>>::Type;
  if constexpr (kIsHalfWidth<T> && kCount > 1) {
    *reinterpret_cast<Words*>(to) =
        lanes<kCount / 2>([&](int i) { return pack<T>(values[2 * i], values[2 * i + 1]); });
  } else if constexpr (kSame<T, From> && sizeof(T) == 1) {
    *reinterpret_cast<Words*>(to) = bits_as<Words>(values);
  } else {
    *reinterpret_cast<Words*>(to) =
        bits_as<Words>(lanes<kCount>([&](int i) { return convert<T>(values[i]); }));
  }
}

/// The core that an epilogue takes: part(0), and if it is gated also the partner, part(1).
template <bool kGated, class Part>
RP_INLINE auto core_of(const Part& part) {
  if constexpr (kGated) {
    return lanes<2>(part);
  } else {
    return part(0);
  }
}

/// Loads and computes in one go.
template <class F, class Args, class Index, class Core = int>
RP_INLINE auto evaluate(const Args& args, Index row, Index column, const Core& core = 0) {
  return F::apply(args, row, column, F::load_columns(args, column),
                  F::load_cells(args, row, column), core);
}

/// Stores the copy of a result, if the step makes one.
template <class Copy, class Args, class Index, class Result>
RP_INLINE void store_copy(const Args& args, Index row, Index column, const Result& result) {
  if constexpr (!kSame<Copy, void>)
    store_vector(args.copy + row * args.copy_pitch + column,
                 evaluate<Copy>(args, row, column, result));
}

#ifdef __CUDACC_RTC__
RP_INLINE float rounded_product(float a, float b) { return __fmul_rn(a, b); }
RP_INLINE double rounded_product(double a, double b) { return __dmul_rn(a, b); }
#endif

// Coordinates are never negative, and unsigned division is the cheaper kind.
RP_INLINE int32_t quotient(int32_t a, int32_t b) {
  return static_cast<int32_t>(static_cast<uint32_t>(a) / b);
}
RP_INLINE int64_t quotient(int64_t a, int64_t b) {
  return static_cast<int64_t>(static_cast<uint64_t>(a) / b);
}
template <class Index>
RP_INLINE Index remainder_of(Index a, Index b) {
  return a - quotient(a, b) * b;
}
RP_INLINE int64_t widen(int32_t coordinate) { return static_cast<uint32_t>(coordinate); }
RP_INLINE int64_t widen(int64_t coordinate) { return coordinate; }
RP_INLINE bool is_within(int64_t index, int64_t size) {
  return static_cast<uint64_t>(index) < static_cast<uint64_t>(size);
}

}  // namespace reprise
