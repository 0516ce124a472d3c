// The operands of Control steps, which are all dense.
//
//   kind       inputs                           outputs
//   kIf        condition                        the results, which each branch then copies into
//   kElse      condition                        the results
//   kEndIf     condition                        the results
//   kLoop      limit, first states              progress, states, stacks
//   kEndLoop   limit, next states, rows         progress, states, stacks
//
// A loop's progress is two int64s: the number of its iteration, and one that is the device's to
// use.
#pragma once

#include "ops/program.h"

namespace reprise {

inline const Control* control_of(const Step& step) {
  return std::get_if<Control>(&step.attributes);
}

/// The Control step that ends the region which step `number` begins.
int end_of_region(std::span<const Step> steps, int number);
/// The step after the whole If or Loop that step `number` begins, or just the next step.
int step_after(std::span<const Step> steps, int number);

}  // namespace reprise
