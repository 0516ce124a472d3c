#include "engine/tools/batching.h"

#include "graphs/passes/passes.h"
#include "graphs/row_independence.h"
#include "loaders/onnx/lower.h"

namespace reprise {
namespace {

Dims symbols_with(int64_t rows, const std::vector<Dims>& shapes) {
  Dims symbols;
  for (const Dims& shape : shapes) {
    symbols.push_back(rows);
    symbols.insert(symbols.end(), shape.begin() + 1, shape.end());
  }
  return symbols;
}

/// Makes each input's first dimension one symbol, and fixes all the others.
Size keep_only_rows_symbolic(Graph& graph, const std::vector<Dims>& shapes) {
  Size rows = Size::symbol(0, shapes[0][0]);
  int symbol = 0;
  for (const Dims& shape : shapes) {
    for (size_t axis = 0; axis < shape.size(); ++axis)
      graph.guards.equal(Size::symbol(symbol++, shape[axis]), axis == 0 ? rows : shape[axis]);
  }
  graph.simplify_sizes();
  return rows;
}

std::optional<std::string> obstacle_in_op_list(const OnnxModel& file,
                                               const std::vector<Dims>& shapes) {
  const Evaluator::InputReader refuse = [&](int port) -> Tensor {
    fail(Status::kUnsupported, "the values of '{}' decide a shape", file.inputs.at(port).name);
  };
  ConstantPool constants;
  Graph graph(constants);
  lower(file, shapes, refuse, graph);
  // Fusion turns the index tensors that exporters build for a mask into plain positions.
  run_passes(graph, {.finishes = false});
  const Size rows = keep_only_rows_symbolic(graph, shapes);
  // What is shown of this op list says nothing about requests that would be lowered otherwise.
  for (int64_t fewer = 1; fewer < rows.hint(); ++fewer) {
    if (!graph.guards.hold(symbols_with(fewer, shapes)))
      return text("the model treats a batch of {} and one of {} differently", fewer, rows.hint());
  }
  const std::optional<RowMixing> mixing =
      find_row_mixing(graph, rows, static_cast<int>(shapes.size()));
  if (!mixing) return std::nullopt;
  if (mixing->nodes.empty()) return mixing->reason;
  return text("near node '{}': {}", file.nodes.at(mixing->nodes.back()).name, mixing->reason);
}

}  // namespace

std::optional<std::string> obstacle_to_batching(const Model& model,
                                                std::span<const InputView> inputs,
                                                int64_t most_rows) {
  constexpr int64_t kLargestBatch = 1 << 16;
  require(most_rows >= 2 && most_rows <= kLargestBatch, Status::kInvalidArgument,
          "a batch has from 2 to {} rows, not {}", kLargestBatch, most_rows);
  const std::vector<Port>& ports = model.file().inputs;
  Request request;
  request.assign(model.file(), inputs);
  if (ports.empty()) return "the model has no inputs";
  if (model.file().draws_random_numbers) return "the model draws random numbers";
  if (request.inputs.size() > ports.size()) return "the request has more than plain inputs";

  std::vector<Dims> shapes;
  for (const InputView& input : request.inputs) {
    const Port& port = ports[shapes.size()];
    if (port.kind != Port::Kind::kTensor || port.is_optional || input.shape.empty() ||
        (port.dims && port.dims->front() >= 0))
      return text("the input '{}' has no dynamic first dimension", port.name);
    if (input.shape[0] != request.inputs[0].shape[0]) return "the inputs' first dimensions differ";
    shapes.emplace_back(input.shape.begin(), input.shape.end())[0] = most_rows;
  }
  try {
    return obstacle_in_op_list(model.file(), shapes);
  } catch (const Error& error) {
    return error.what();
  }
}

}  // namespace reprise
