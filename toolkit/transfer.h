// Filling arrays, and copying between any devices, dtypes and strides. A null stream blocks.
#pragma once

#include "runtime/devices/array.h"

namespace reprise {

/// Fails on a value that would wrap round, lose a fraction or overflow.
void require_fill_value(double value, DType dtype);
/// Element i, in row-major order, becomes first + i * step.
void fill(const Array& to, double first, double step, Stream* stream);
/// `from` is broadcast, and may overlap `to`.
void copy(const Array& to, const Array& from, Stream* stream);
Array dense_copy(const Array& from, Pool& pool, DType dtype, Stream* stream);

// The kernels behind these. The arrays are not empty, have one shape and are on the stream's GPU.
void fill_on_gpu(const Array& to, double first, double step, Stream& stream);
void copy_on_gpu(const Array& to, const Array& from, Stream& stream);

}  // namespace reprise
