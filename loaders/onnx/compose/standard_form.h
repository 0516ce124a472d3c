// For operators that wrap a standard one.
#pragma once

#include "loaders/onnx/operator_table.h"

namespace reprise {

/// The results of another operator that has this node's attributes and outputs.
Results standard_results(Import& in, const char* name, const std::vector<Value*>& inputs,
                         int64_t opset = kNewestOpset);
/// The first of them.
Value* as_standard(Import& in, const char* op_type, const std::vector<Value*>& inputs,
                   int64_t opset = kNewestOpset);

}  // namespace reprise
