// The functions that activations are made of, through the C library's vector forms where it has
// them. Those are within 4 units in the last place. Exp, Log and Pow nodes keep the scalar forms,
// which are within 1, since models compute indices and frequencies with them.
#pragma once

#include <span>

#include "ops/primitives/map/formula.h"

namespace reprise {

/// out = term(in), if the term is such a function.
bool apply_activation(const Token& term, const float* in, float* out, int64_t count);

/// The exponentials of a softmax, in place.
void exponentiate(std::span<float> row);
void exponentiate(std::span<double> row);

}  // namespace reprise
