// The constant weights of GEMMs, plain or packed.
#pragma once

#include "graphs/passes/rewriter.h"

namespace reprise {

/// reshape_conv folds strides up to this into a convolution's channels.
constexpr int64_t kLargestFoldedStride = 64;

/// Whether it is a GEMM of a request's rows with one constant matrix, with no gate or block scales.
bool has_weights(const Op& op);
/// Whether a GEMV would take these weights.
bool suits_gemv(const Value& weights, bool packed);
/// Equal for weights that can be stacked.
std::string packing_of(const Value* weights);
/// The rows of all the parts, still packed if they are.
Value* stack_weights(Builder& b, const std::vector<Value*>& parts);

}  // namespace reprise
