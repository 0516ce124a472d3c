#include "loaders/onnx/compose/standard_form.h"

namespace reprise {

Results standard_results(Import& in, const char* name, const std::vector<Value*>& inputs,
                         const NodeAttributes& attributes, int64_t opset) {
  Node node{in.node.name, "", name, opset, {}, in.node.outputs, {}, attributes};
  Import standard(in.b, in.evaluator, node);
  standard.random_key = in.random_key;
  for (Value* input : inputs) {
    node.inputs.emplace_back(input != nullptr ? "operand" : "");
    standard.inputs.push_back(input);
    standard.bindings.emplace_back(input);
  }
  return find_operator(node).import(standard);
}

Results standard_results(Import& in, const char* name, const std::vector<Value*>& inputs,
                         int64_t opset) {
  return standard_results(in, name, inputs, in.node.attributes, opset);
}

Value* first_result(Builder& b, const Results& results) {
  return results.element ? b.map(*results.element) : std::get<Value*>(results.values[0]);
}

Value* as_standard(Import& in, const char* op_type, const std::vector<Value*>& inputs,
                   int64_t opset) {
  return first_result(in.b, standard_results(in, op_type, inputs, opset));
}

}  // namespace reprise
