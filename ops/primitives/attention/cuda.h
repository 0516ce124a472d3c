#pragma once

#include "ops/codegen/kernel_writer.h"
#include "ops/ir/attributes.h"

namespace reprise {

/// The pointer `bias` and its four strides. `bias` may be null.
void write_bias(KernelWriter& writer, const Operand* bias);

/// The constants `kZeroMaskedRows` and `kZeroNanRows`.
void write_zero_rows(KernelWriter& writer, ZeroRows rows);
/// For softcap.cuh.
void write_softcap(KernelWriter& writer, double softcap, double scale);
void write_sinks(KernelWriter& writer, const Operand* sinks);

}  // namespace reprise
