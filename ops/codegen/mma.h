// The tensor cores' multiply-accumulate instructions, as a table.
#pragma once

#include <string>

#include "ops/ir/attributes.h"

namespace reprise {

struct Mma {
  DType dtype;  // of A in memory; weights_dtype() gives that of B
  Math math;
  const char* ptx;  // what the instruction takes, for A and B
  int k;            // of one instruction
  DType accumulator;
  int terms;  // the MMAs for one product: 3 for split float32
};

/// Null if tensor cores have no instruction for it.
const Mma* find_mma(DType dtype, Math math = Math::kDefault);

/// The source of a struct `name`, with Element, Sum, kK, kTerms and these instructions:
///
///   mma_sync(d, a, b0, b1)              for a warp; ops/device/warp.cuh has the fragments
///   wgmma(d, a, b, accumulate)          d (+)= A Bᵀ for 64 × n, where B is a descriptor, and A
///                                       another or else fragments
///   wgmma_nn(d, a, b, accumulate)       d (+)= A B for fragments of A, and B with a row for each
///   k;
///                                       only for 16-bit instructions
///
/// With an `n` of 0 it has no wgmma. That lists each register by name, which no template can spell.
std::string mma_source(std::string_view name, const Mma& mma, int64_t n);

}  // namespace reprise
