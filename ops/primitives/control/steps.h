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

#include "ops/ir/program.h"

namespace reprise {

inline const Control* control_of(const Step& step) {
  return std::get_if<Control>(&step.attributes);
}

/// Whether there is a control, and it is the first of an If or a Loop.
inline bool begins_regions(const Control* control) {
  return control != nullptr &&
         (control->kind == Control::Kind::kIf || control->kind == Control::Kind::kLoop);
}

/// The Control step that ends the region which step `number` begins.
int end_of_region(std::span<const Step> steps, int number);
/// The step after the whole If or Loop that step `number` begins, or just the next step.
int step_after(std::span<const Step> steps, int number);

/// For each buffer, the last step that needs it, or -1. What a loop's body reads from outside is
/// needed until the loop ends.
std::vector<int> last_uses(const Program& program);

/// Follows the Control steps, for a device that runs one step after another.
class Flow {
 public:
  using Addresses = std::function<std::byte*(int buffer)>;

  /// For the first `count` steps. Of an If or a Loop that those leave unfinished, each runs once.
  Flow(std::span<const Step> steps, int count);
  /// The step to run once step `number` has.
  int after(int number, const Addresses& address) const;

 private:
  std::span<const Step> steps_;
  std::map<int, int> jumps_;  // from a Control step, where it does not just go on
};

}  // namespace reprise
