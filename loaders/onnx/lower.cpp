#include "loaders/onnx/lower.h"

#include "loaders/onnx/operator_table.h"

namespace reprise {
namespace {

class Lowering {
 public:
  Lowering(const OnnxModel& model, const Evaluator::InputReader& read_input, Graph& graph)
      : model_(model), builder_(graph), evaluator_(graph, read_input) {}

  void add_inputs(const std::vector<Dims>& shapes) {
    std::map<std::string, Size> named;
    int symbol = 0;
    for (int index = 0; index < std::ssize(shapes); ++index) {
      const Port& port = model_.inputs[index];
      Shape shape;
      for (const int64_t dim : shapes[index]) {
        const size_t axis = shape.size();
        Size size = port.dims && (*port.dims)[axis] >= 0 ? dim : Size::symbol(symbol, dim);
        // Files do reuse a name for sizes that differ, so a shared name is only worth a guard.
        if (port.dims && !port.dim_names[axis].empty())
          builder_.guards.equal(named.emplace(port.dim_names[axis], size).first->second, size);
        if (dim == 0) builder_.guards.fix(size);
        shape.push_back(builder_.guards.simplified(size));
        ++symbol;
      }
      values_[port.name] = builder_.input(index, port.dtype.value(), shape);
    }
  }

  void add_node(int index) {
    const Node& node = model_.nodes[index];
    builder_.nodes = {index};
    std::vector<Value*> inputs;
    inputs.reserve(node.inputs.size());
    for (const std::string& name : node.inputs)
      inputs.push_back(name.empty() ? nullptr : value(name));
    Import import(builder_, evaluator_, node, std::move(inputs));
    Results results = find_operator(node).import(import);
    if (results.element) results.values = {builder_.map(*results.element)};
    for (size_t output = 0; output < node.outputs.size(); ++output) {
      if (!import.wants_output(output)) continue;
      require(output < results.values.size() && results.values[output] != nullptr,
              Status::kUnsupported, "output {} is not supported", output);
      values_[node.outputs[output]] = folded(results.values[output]);
    }
  }

  Value* value(const std::string& name) {
    Value*& known = values_[name];
    if (known == nullptr) known = builder_.constant(model_.initializers.at(name));
    return known;
  }

 private:
  /// Shape arithmetic becomes its result at once, so that each element depends only on its own
  /// sizes.
  Value* folded(Value* value) {
    const std::optional<Shape>& sizes = evaluator_.try_sizes(value);
    return sizes && !value->is_constant ? builder_.sizes(*sizes, value->shape, value->dtype)
                                        : value;
  }

  const OnnxModel& model_;
  Builder builder_;
  Evaluator evaluator_;
  std::unordered_map<std::string, Value*> values_;
};

}  // namespace

void lower(const OnnxModel& model, const std::vector<Dims>& input_shapes,
           const Evaluator::InputReader& read_input, Graph& graph) {
  Lowering lowering(model, read_input, graph);
  lowering.add_inputs(input_shapes);
  for (int index = 0; index < std::ssize(model.nodes); ++index) {
    const Node& node = model.nodes[index];
    with_context(text("node '{}' ({})", node.name, node.operator_name()),
                 [&] { lowering.add_node(index); });
  }
  for (const Port& port : model.outputs) {
    Value* value = lowering.value(port.name);
    expect(port.dtype.value_or(value->dtype) == value->dtype,
           "the output '{}' is declared as {}, but is {}", port.name,
           port.dtype.value_or(value->dtype), value->dtype);
    graph.outputs.push_back(value);
  }
  graph.simplify_sizes();
}

}  // namespace reprise
