#pragma once

#include "ops/primitives/cpu.h"

namespace reprise {

/// Evaluates a formula for each element of the dense `output`, converting to its dtype. `core` is
/// what an epilogue reads, and may be the output itself.
void run_formula(const Formula& formula, std::span<const Strided> inputs, const Strided* core,
                 const Strided& output, Symbols symbols);

/// The most elements that are computed at once.
constexpr int64_t kStretch = 1024;
/// Computes a whole row, or such a stretch of a longer one. Its lanes last until the next call.
using RowReader = std::function<const void*(int64_t column, int64_t count)>;
/// For a formula whose result is not stored: calls `work(row, read)` in parallel.
void for_each_row(const Formula& formula, std::span<const Strided> inputs, const Dims& shape,
                  Symbols symbols, const std::function<void(int64_t, const RowReader&)>& work);

/// The literal that a formula of literals gives, unless it faults.
std::optional<Token> evaluate_literals(const Formula& formula);

}  // namespace reprise
