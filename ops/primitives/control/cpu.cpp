#include "ops/primitives/cpu.h"

#include <cstring>

#include "ops/primitives/primitives.h"

namespace reprise {

// It leaves its decision in the second half of the loop's progress.
void control_cpu(const CpuCall& call) {
  const auto& control = call.as<Control>();
  if (control.kind != Control::Kind::kLoop && control.kind != Control::Kind::kEndLoop) return;
  int64_t& iteration = call.outputs[0].as<int64_t>()[0];
  for (int slot = 1; slot < std::ssize(call.inputs); ++slot) {
    const Strided& from = call.inputs[slot];
    const int64_t bytes = from.count() * size_of(from.dtype);
    const int64_t row = slot > control.states ? iteration : 0;
    if (bytes > 0) std::memmove(call.outputs[slot].data + row * bytes, from.data, bytes);
  }
  iteration = control.kind == Control::Kind::kLoop ? 0 : iteration + 1;
  const bool goes_on = iteration < *call.inputs[0].as<int64_t>() &&
                       (!control.has_condition || *call.inputs[1].as<uint8_t>() != 0);
  call.outputs[0].as<int64_t>()[1] = goes_on ? 1 : 0;
}

}  // namespace reprise
