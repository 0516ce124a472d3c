// A quantised model rounds and clamps after every operator, which would be most of the
// interpreter's instructions, and of an epilogue's. So both have one step for all of that.
#pragma once

#include <optional>

#include "ops/primitives/map/formula.h"

namespace reprise {

/// The same formula with quantisers, if it has any place for one. A quantiser is a kRound of four
/// float32 arguments: round(x) + zero, clamped from `least` to `most`. NaN gives `least`.
std::optional<Formula> with_quantisers(const Formula& formula);

inline bool is_quantiser(const Formula::Term& term) {
  return term.fn == Fn::kRound && term.arguments.size() == 4;
}

/// Whether the quantiser's zero and bounds are whole numbers that `dtype` holds.
bool stays_within(const Formula& formula, const Formula::Term& quantiser, DType dtype);

void quantise_lanes(std::span<const void* const> arguments, void* out, int64_t count);

}  // namespace reprise
