#include "ops/control/steps.h"

namespace reprise {

int end_of_region(std::span<const Step> steps, int number) {
  const auto is_inside = [&](const Control* control) {
    return control == nullptr || control->kind == Control::Kind::kIf ||
           control->kind == Control::Kind::kLoop;
  };
  for (++number; is_inside(control_of(steps[number]));) number = step_after(steps, number);
  return number;
}

int step_after(std::span<const Step> steps, int number) {
  const Control* control = control_of(steps[number]);
  if (control != nullptr && control->kind == Control::Kind::kIf)
    number = end_of_region(steps, number);
  return (control != nullptr ? end_of_region(steps, number) : number) + 1;
}

}  // namespace reprise
