// For operators that wrap a standard one.
#pragma once

#include "loaders/onnx/operator_table.h"

namespace reprise {

using NodeAttributes = decltype(Node::attributes);

/// The results of another operator that has this node's outputs, and by default its attributes.
Results standard_results(Import& in, const char* name, const std::vector<Value*>& inputs,
                         const NodeAttributes& attributes, int64_t opset = kNewestOpset);
Results standard_results(Import& in, const char* name, const std::vector<Value*>& inputs,
                         int64_t opset = kNewestOpset);
/// The first of them.
Value* first_result(Builder& b, const Results& results);
Value* as_standard(Import& in, const char* op_type, const std::vector<Value*>& inputs,
                   int64_t opset = kNewestOpset);

}  // namespace reprise
