#include "ops/primitives/control/steps.h"

#include <algorithm>

namespace reprise {

int end_of_region(std::span<const Step> steps, int number) {
  const auto is_inside = [&](const Control* control) {
    return control == nullptr || begins_regions(control);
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

std::vector<int> last_uses(const Program& program) {
  std::vector<int> firsts(program.buffers.size(), INT32_MAX);
  std::vector<int> lasts(program.buffers.size(), -1);
  std::vector<std::pair<int, int>> loops;  // the first and last steps of each, outermost first
  for (int number = 0; number < std::ssize(program.steps); ++number) {
    const Step& step = program.steps[number];
    for (const std::vector<Operand>* operands : {&step.inputs, &step.outputs}) {
      for (const Operand& operand : *operands) {
        const int first = firsts[operand.buffer] = std::min(firsts[operand.buffer], number);
        const auto loop = std::ranges::upper_bound(loops, first, {}, &std::pair<int, int>::first);
        lasts[operand.buffer] =
            std::max(lasts[operand.buffer], loop == loops.end() ? number : loop->second);
      }
    }
    const Control* control = control_of(step);
    if (control != nullptr && control->kind == Control::Kind::kLoop)
      loops.emplace_back(number, end_of_region(program.steps, number));
    if (control != nullptr && control->kind == Control::Kind::kEndLoop) loops.pop_back();
  }
  return lasts;
}

Flow::Flow(std::span<const Step> steps, int count) : steps_(steps) {
  for (int number = 0; number < count; ++number) {
    const Control* control = control_of(steps[number]);
    if (!begins_regions(control) || step_after(steps, number) > count) continue;
    const int end = end_of_region(steps, number);
    jumps_[number] = end + 1;
    jumps_[end] = control->kind == Control::Kind::kLoop ? number + 1 : end_of_region(steps, end);
  }
}

int Flow::after(int number, const Addresses& address) const {
  const auto jump = jumps_.find(number);
  if (jump == jumps_.end()) return number + 1;
  const Step& step = steps_[number];
  const Control::Kind kind = control_of(step)->kind;
  bool jumps = true;
  if (kind == Control::Kind::kIf) {
    jumps = *address(step.inputs[0].buffer) == std::byte{0};
  } else if (kind != Control::Kind::kElse) {
    const bool goes_on = reinterpret_cast<int64_t*>(address(step.outputs[0].buffer))[1] != 0;
    jumps = goes_on == (kind == Control::Kind::kEndLoop);
  }
  return jumps ? jump->second : number + 1;
}

}  // namespace reprise
