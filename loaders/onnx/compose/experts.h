// A mixture of experts, as GEMMs over the tokens that each expert is sent.
#pragma once

#include "ops/ir/builder.h"

namespace reprise {

/// Both are [tokens, k]: the distinct experts that each token goes to, and their float32 shares.
struct Routing {
  Value* experts;
  Value* shares;
};

/// One expert's results for rows [M, H], in that shape. `number` is a scalar.
using Expert = std::function<Value*(Value* number, Value* rows)>;

/// For `x` [tokens, H]: the float32 sum of each token's experts' results, by their shares. An
/// expert that no token goes to does not run, and none runs more than the routes call for.
Value* mix_experts(Builder& b, Value* x, const Routing& routing, int64_t count,
                   const Expert& expert);

}  // namespace reprise
