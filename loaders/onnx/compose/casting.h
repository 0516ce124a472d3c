#pragma once

#include "loaders/onnx/import.h"

namespace reprise {

/// A number as `dtype`, under the node's attributes 'saturate' and 'round_mode'.
Expr cast_as_told(const NodeReader& in, const Expr& x, DType dtype);

}  // namespace reprise
