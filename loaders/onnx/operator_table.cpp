#include "loaders/onnx/operator_table.h"

#include "loaders/onnx/standard.h"
#include "ops/primitives/custom/operator.h"

namespace reprise {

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
                            group_query_attention_operators,
                            image_decoder_operators,
                            indexing_operators,
                            linear_attention_operators,
                            loss_operators,
                            microsoft_attention_operators,
                            microsoft_embedding_operators,
                            microsoft_expert_operators,
                            microsoft_fused_operators,
                            microsoft_ordered_operators,
                            microsoft_packed_operators,
                            microsoft_quantised_operators,
                            microsoft_transformer_operators,
                            microsoft_weight_operators,
                            ml_category_operators,
                            ml_feature_operators,
                            ml_model_operators,
                            ml_tree_operators,
                            normalisation_operators,
                            optimiser_operators,
                            optional_operators,
                            pooling_operators,
                            matmul_operators,
                            quantised_operators,
                            random_operators,
                            recurrent_operators,
                            reduction_operators,
                            region_pooling_operators,
                            resize_operators,
                            retired_operators,
                            sampling_operators,
                            scatter_operators,
                            selection_operators,
                            sequence_operators,
                            shape_operators,
                            signal_operators,
                            string_operators,
                            text_feature_operators,
                            twin_operators}) {
    for (const Operator& entry : family()) all.emplace(entry.name, entry);
  }
  return all;
}

const std::map<std::string, Operator>& built_in() {
  static const std::map<std::string, Operator> all = all_operators();
  return all;
}

/// An operator that a later opset has left alone is the one that we know.
bool knows_version(const Node& node) {
  if (node.opset <= newest_opset(node.domain)) return true;
  if (!node.domain.empty()) return node.domain == "com.microsoft";  // it has only one version
  const StandardOperator* standard = standard_operator(node.op_type, node.opset);
  return standard != nullptr && standard->version <= kNewestOpset;
}

}  // namespace

bool is_built_in(const std::string& operator_name) { return built_in().contains(operator_name); }

int64_t newest_opset(const std::string& domain) {
  constexpr int64_t kNewestMlOpset = 5;
  return domain.empty() ? kNewestOpset : domain == "ai.onnx.ml" ? kNewestMlOpset : 1;
}

const Operator& find_operator(const Node& node) {
  if (find_custom_operator(node.operator_name()) != nullptr) return custom_operator();
  require(node.domain != "com.microsoft.nchwc", Status::kUnsupported,
          "its layout is not supported, since it depends on the processor that wrote the file; "
          "save the model at the level ORT_ENABLE_EXTENDED");
  const auto found = built_in().find(node.operator_name());
  require(found != built_in().end(), Status::kUnsupported, "the operator is not implemented");
  const Operator& entry = found->second;
  require(node.opset >= entry.first_opset, Status::kUnsupported,
          "the operator is implemented for opsets {} and later", entry.first_opset);
  require(knows_version(node), Status::kUnsupported,
          "an opset this new is not supported for the operator");
  auto count = std::ssize(node.inputs);
  while (count > entry.most_inputs && node.inputs[count - 1].empty()) --count;
  require(count >= entry.least_inputs, Status::kInvalidModel, "it has {} inputs, but needs {}",
          count, entry.least_inputs);
  require(count <= entry.most_inputs, Status::kInvalidModel,
          "it has {} inputs, but takes at most {}", count, entry.most_inputs);
  return entry;
}

}  // namespace reprise
