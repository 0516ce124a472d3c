#include "loaders/onnx/compose/standard_form.h"

namespace reprise {

Results standard_results(Import& in, const char* name, const std::vector<Value*>& inputs,
                         int64_t opset) {
  Node node{in.node.name, "", name, opset, {}, in.node.outputs, {}, in.node.attributes};
  Import standard(in.b, in.evaluator, node);
  for (Value* input : inputs) {
    node.inputs.emplace_back(input != nullptr ? "operand" : "");
    standard.inputs.push_back(input);
    standard.bindings.emplace_back(input);
  }
  return find_operator(node).import(standard);
}

Value* as_standard(Import& in, const char* op_type, const std::vector<Value*>& inputs,
                   int64_t opset) {
  const Results results = standard_results(in, op_type, inputs, opset);
  return results.element ? in.b.map(*results.element) : std::get<Value*>(results.values[0]);
}

}  // namespace reprise
