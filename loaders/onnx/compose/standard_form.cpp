#include "loaders/onnx/compose/standard_form.h"

namespace reprise {

Value* as_standard(Import& in, const char* op_type, const std::vector<Value*>& inputs,
                   int64_t opset) {
  Node node{in.node.name, "", op_type, opset, {}, {"result"}, {}, in.node.attributes};
  Import standard(in.b, in.evaluator, node);
  for (Value* input : inputs) {
    node.inputs.emplace_back(input != nullptr ? "operand" : "");
    standard.inputs.push_back(input);
    standard.bindings.emplace_back(input);
  }
  const Results results = find_operator(node).import(standard);
  return results.element ? in.b.map(*results.element) : std::get<Value*>(results.values[0]);
}

}  // namespace reprise
