#pragma once

#include "loaders/onnx/import.h"

namespace reprise {

/// The newest version of the standard domain whose changes the importers know.
constexpr int64_t kNewestOpset = 27;
constexpr int kAnyCount = INT32_MAX;

enum class FirstInput { kTensor, kSequence };

struct Operator {
  const char* name;  // with its domain in front, outside the standard one
  int first_opset;
  int least_inputs, most_inputs;
  Results (*import)(Import&);
  /// Run at load. Fails with kUnsupported on a form of the operator that `import` does not cover.
  void (*check)(const NodeReader&) = nullptr;
  FirstInput first_input = FirstInput::kTensor;
};
using OperatorTable = std::vector<Operator>;

// One family to a file in operators/.
OperatorTable activation_operators();
OperatorTable arithmetic_operators();
OperatorTable attention_operators();
OperatorTable cast_operators();
OperatorTable constant_operators();
OperatorTable control_flow_operators();
OperatorTable convolution_operators();
OperatorTable cumulative_operators();
OperatorTable determinant_operators();
OperatorTable einsum_operators();
OperatorTable group_query_attention_operators();
OperatorTable image_decoder_operators();
OperatorTable indexing_operators();
OperatorTable linear_attention_operators();
OperatorTable loss_operators();
OperatorTable microsoft_attention_operators();
OperatorTable microsoft_embedding_operators();
OperatorTable microsoft_expert_operators();
OperatorTable microsoft_fused_operators();
OperatorTable microsoft_ordered_operators();
OperatorTable microsoft_packed_operators();
OperatorTable microsoft_quantised_operators();
OperatorTable microsoft_transformer_operators();
OperatorTable microsoft_weight_operators();
OperatorTable ml_category_operators();
OperatorTable ml_feature_operators();
OperatorTable ml_model_operators();
OperatorTable ml_tree_operators();
OperatorTable normalisation_operators();
OperatorTable optimiser_operators();
OperatorTable optional_operators();
OperatorTable pooling_operators();
OperatorTable matmul_operators();
OperatorTable quantised_operators();
OperatorTable random_operators();
OperatorTable recurrent_operators();
OperatorTable reduction_operators();
OperatorTable region_pooling_operators();
OperatorTable resize_operators();
OperatorTable retired_operators();
OperatorTable sampling_operators();
OperatorTable scatter_operators();
OperatorTable selection_operators();
OperatorTable sequence_operators();
OperatorTable shape_operators();
OperatorTable signal_operators();
OperatorTable string_operators();
OperatorTable text_feature_operators();
OperatorTable twin_operators();

/// Stands for each operator that the host program has registered.
const Operator& custom_operator();

bool is_built_in(const std::string& operator_name);
int64_t newest_opset(const std::string& domain);
/// Fails with kUnsupported if there is none, and with kInvalidModel on a wrong number of inputs.
const Operator& find_operator(const Node& node);

}  // namespace reprise
