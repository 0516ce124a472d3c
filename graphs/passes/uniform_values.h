#pragma once

#include "ops/ir/builder.h"

namespace reprise {

/// Whether that is known before any request.
bool is_all_zeros(Builder& b, Value* value);

}  // namespace reprise
