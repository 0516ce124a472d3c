// Finds the codes behind a dequantised value.
#pragma once

#include "graphs/passes/rewriter.h"

namespace reprise {

/// (codes - zero) × scale, where all have one shape. The codes have 8 bits, or are 4-bit integers.
struct Dequantised {
  Value *codes, *zero, *scale;
  bool is_scaled;
};

std::optional<Dequantised> match_dequantised(Builder& b, Value* value);

/// Cuts the zero and the scale down to the axes along which they vary. Returns false if they vary
/// along one that is summed over.
bool narrow_factors(Builder& b, Dequantised& x, int first_summed_axis);

/// The longest blocks of K in which weights [N, K] keep their zero and their scale.
int64_t block_length(const Dequantised& weights);
/// A zero or scale [N, K] that keeps its value in such blocks, as [N, K / block].
Value* by_block(Builder& b, Value* factor, int64_t block);

}  // namespace reprise
