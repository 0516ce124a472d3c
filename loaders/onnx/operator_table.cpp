#include "loaders/onnx/operator_table.h"

namespace reprise {
namespace {

std::map<std::string, Operator> all_operators() {
  std::map<std::string, Operator> all;
  for (const auto family :
       {activation_operators, arithmetic_operators, attention_operators, constant_operators,
        indexing_operators, normalisation_operators, product_operators, reduction_operators,
        shape_operators, window_operators}) {
    for (const Operator& entry : family()) all.emplace(entry.name, entry);
  }
  return all;
}

}  // namespace

const Operator& find_operator(const Node& node) {
  static const std::map<std::string, Operator> all = all_operators();
  const auto found = all.find(node.operator_name());
  require(found != all.end(), Status::kUnsupported, "the operator is not implemented");
  const Operator& entry = found->second;
  require(node.opset >= entry.first_opset && node.opset <= kNewestOpset, Status::kUnsupported,
          "the operator is implemented for opsets {} to {}", entry.first_opset, kNewestOpset);
  const auto count = std::ssize(node.inputs);
  require(count >= entry.least_inputs, Status::kInvalidModel, "it has {} inputs, but needs {}",
          count, entry.least_inputs);
  require(count <= entry.most_inputs, Status::kInvalidModel,
          "it has {} inputs, but takes at most {}", count, entry.most_inputs);
  return entry;
}

}  // namespace reprise
