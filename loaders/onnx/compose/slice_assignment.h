#pragma once

#include "ops/ir/builder.h"

namespace reprise {

/// ScatterND as a map, if its indices are a regular grid within the data, as exporters write
/// `data[:, 2:5, -1] = updates`. Else null. The shapes must suit the operator.
Value* assign_slice(Builder& b, Value* data, Value* indices, Value* updates);

}  // namespace reprise
