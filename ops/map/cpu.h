#pragma once

#include "ops/cpu.h"

namespace reprise {

/// Evaluates a formula for each element of the dense `output`, converting to its dtype. `core` is
/// what an epilogue reads, and may be the output itself.
void run_formula(const Formula& formula, std::span<const Strided> inputs, const Strided* core,
                 const Strided& output, Symbols symbols);

/// The literal that a formula of literals gives, unless it faults.
std::optional<Token> evaluate_literals(const Formula& formula);

}  // namespace reprise
