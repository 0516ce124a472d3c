// For operators that wrap a standard one.
#pragma once

#include "loaders/onnx/operator_table.h"

namespace reprise {

/// The result of a standard operator that has this node's attributes.
Value* as_standard(Import& in, const char* op_type, const std::vector<Value*>& inputs,
                   int64_t opset = kNewestOpset);

}  // namespace reprise
