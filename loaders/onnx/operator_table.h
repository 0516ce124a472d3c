#pragma once

#include "loaders/onnx/import.h"

namespace reprise {

/// The newest version of the standard domain whose changes the importers know.
constexpr int64_t kNewestOpset = 27;
constexpr int kAnyCount = INT32_MAX;

struct Operator {
  const char* name;  // with its domain in front, outside the standard one
  int first_opset;
  int least_inputs, most_inputs;
  Results (*import)(Import&);
};
using OperatorTable = std::vector<Operator>;

// One family to a file in operators/.
OperatorTable activation_operators();
OperatorTable arithmetic_operators();
OperatorTable attention_operators();
OperatorTable constant_operators();
OperatorTable indexing_operators();
OperatorTable normalisation_operators();
OperatorTable product_operators();
OperatorTable reduction_operators();
OperatorTable shape_operators();
OperatorTable window_operators();

/// Fails with kUnsupported if there is none, and with kInvalidModel on a wrong number of inputs.
const Operator& find_operator(const Node& node);

}  // namespace reprise
