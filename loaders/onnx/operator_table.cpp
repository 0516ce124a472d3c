#include "loaders/onnx/operator_table.h"

#include "loaders/onnx/standard.h"

namespace reprise {

OperatorTable region_pooling_operators();

namespace {

std::map<std::string, Operator> all_operators() {
  std::map<std::string, Operator> all;
  for (const auto family : {activation_operators,
                            arithmetic_operators,
                            attention_operators,
                            cast_operators,
                            constant_operators,
                            control_flow_operators,
                            convolution_operators,
                            cumulative_operators,
                            determinant_operators,
                            einsum_operators,
                            indexing_operators,
                            linear_attention_operators,
                            loss_operators,
                            microsoft_attention_operators,
                            microsoft_quantised_operators,
                            microsoft_transformer_operators,
                            normalisation_operators,
                            optimiser_operators,
                            pooling_operators,
                            product_operators,
                            quantised_operators,
                            recurrent_operators,
                            reduction_operators,
                            region_pooling_operators,
                            resize_operators,
                            sampling_operators,
                            scatter_operators,
                            selection_operators,
                            sequence_operators,
                            shape_operators,
                            signal_operators}) {
    for (const Operator& entry : family()) all.emplace(entry.name, entry);
  }
  return all;
}

/// An operator that a later opset has left alone is the one that we know.
bool knows_version(const Node& node) {
  constexpr int64_t kNewestMlOpset = 5;
  if (!node.domain.empty()) return node.opset <= (node.domain == "ai.onnx.ml" ? kNewestMlOpset : 1);
  if (node.opset <= kNewestOpset) return true;
  const std::optional<StandardOperator> standard = standard_operator(node.op_type, node.opset);
  return standard && standard->version <= kNewestOpset;
}

}  // namespace

const Operator& find_operator(const Node& node) {
  static const std::map<std::string, Operator> all = all_operators();
  const auto found = all.find(node.operator_name());
  require(found != all.end(), Status::kUnsupported, "the operator is not implemented");
  const Operator& entry = found->second;
  require(node.opset >= entry.first_opset, Status::kUnsupported,
          "the operator is implemented for opsets {} and later", entry.first_opset);
  require(knows_version(node), Status::kUnsupported,
          "an opset this new is not supported for the operator");
  const auto count = std::ssize(node.inputs);
  require(count >= entry.least_inputs, Status::kInvalidModel, "it has {} inputs, but needs {}",
          count, entry.least_inputs);
  require(count <= entry.most_inputs, Status::kInvalidModel,
          "it has {} inputs, but takes at most {}", count, entry.most_inputs);
  return entry;
}

}  // namespace reprise
