#pragma once

#include "ops/kernel_writer.h"

namespace reprise {

/// The pointer `bias` and its four strides. `bias` may be null.
void write_bias(KernelWriter& writer, const Operand* bias);

}  // namespace reprise
