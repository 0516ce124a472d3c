#include "loaders/onnx/lower.h"

#include "loaders/onnx/operator_table.h"

namespace reprise {
namespace {

/// Lowers one graph: the model's, or a subgraph, which also sees the values of those around it.
class Lowering {
 public:
  Lowering(const OnnxGraph& source, Builder& builder, Evaluator& evaluator,
           Lowering* outer = nullptr)
      : source_(source), builder_(builder), evaluator_(evaluator), outer_(outer) {}

  void add_inputs(const std::vector<Dims>& shapes) {
    std::map<std::string, Size> named;
    int symbol = 0;
    for (int index = 0; index < std::ssize(shapes); ++index) {
      const Port& port = source_.inputs[index];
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

  /// Gives the graph's outputs.
  std::vector<Value*> add_nodes() {
    for (int index = 0; index < std::ssize(source_.nodes); ++index) {
      const Node& node = source_.nodes[index];
      if (outer_ == nullptr) builder_.nodes = {index};
      with_context(text("node '{}' ({})", node.name, node.operator_name()),
                   [&] { add_node(node); });
    }
    std::vector<Value*> outputs;
    for (const Port& port : source_.outputs) {
      const DType dtype = outputs.emplace_back(tensor(port.name))->dtype;
      expect(port.dtype.value_or(dtype) == dtype, "the output '{}' is declared as {}, but is {}",
             port.name, port.dtype.value_or(dtype), dtype);
    }
    return outputs;
  }

 private:
  using Binding = std::variant<Value*, Sequence>;

  void add_node(const Node& node) {
    const Operator& entry = find_operator(node);
    Import import(builder_, evaluator_, node);
    for (const std::string& name : node.inputs) {
      const bool is_sequence = import.inputs.empty() && entry.first_input == FirstInput::kSequence;
      if (is_sequence) import.sequence = sequence(name);
      import.inputs.push_back(is_sequence || name.empty() ? nullptr : tensor(name));
    }
    import.lower_subgraph = std::bind_front(&Lowering::add_subgraph, this);
    Results results = entry.import(import);
    if (results.element) results.values = {builder_.map(*results.element)};
    for (size_t output = 0; output < node.outputs.size(); ++output) {
      if (!import.wants_output(output)) continue;
      if (output == 0 && results.sequence) {
        values_[node.outputs[0]] = *results.sequence;
        continue;
      }
      expect(output < results.values.size() && results.values[output] != nullptr,
             "the operator has no output {} here", output);
      values_[node.outputs[output]] = folded(results.values[output]);
    }
  }

  std::vector<Value*> add_subgraph(const OnnxGraph& subgraph,
                                   const std::vector<Value*>& arguments) {
    expect(arguments.size() == subgraph.inputs.size(), "its subgraph has {} inputs, but needs {}",
           subgraph.inputs.size(), arguments.size());
    Lowering inner(subgraph, builder_, evaluator_, this);
    for (size_t index = 0; index < arguments.size(); ++index)
      inner.values_[subgraph.inputs[index].name] = arguments[index];
    return inner.add_nodes();
  }

  const Binding& binding(const std::string& name) {
    if (const auto found = values_.find(name); found != values_.end()) return found->second;
    if (const auto found = source_.initializers.find(name); found != source_.initializers.end())
      return values_[name] = builder_.constant(found->second);
    if (outer_ == nullptr) fail(Status::kInvalidModel, "the value '{}' is undefined", name);
    return outer_->binding(name);
  }

  Value* tensor(const std::string& name) {
    const Binding& bound = binding(name);
    require(std::holds_alternative<Value*>(bound), Status::kUnsupported,
            "'{}' is a sequence, which is not supported in this place", name);
    return std::get<Value*>(bound);
  }

  const Sequence& sequence(const std::string& name) {
    const Binding& bound = binding(name);
    expect(std::holds_alternative<Sequence>(bound), "'{}' must be a sequence", name);
    return std::get<Sequence>(bound);
  }

  /// Shape arithmetic becomes its result at once, so that each element depends only on its own
  /// sizes.
  Value* folded(Value* value) {
    const std::optional<Shape>& sizes = evaluator_.try_sizes(value);
    return sizes && !value->is_constant ? builder_.sizes(*sizes, value->shape, value->dtype)
                                        : value;
  }

  const OnnxGraph& source_;
  Builder& builder_;
  Evaluator& evaluator_;
  Lowering* outer_;
  std::unordered_map<std::string, Binding> values_;
};

}  // namespace

void lower(const OnnxModel& model, const std::vector<Dims>& input_shapes,
           const Evaluator::InputReader& read_input, Graph& graph) {
  Builder builder(graph);
  Evaluator evaluator(graph, read_input);
  Lowering lowering(model, builder, evaluator);
  lowering.add_inputs(input_shapes);
  graph.outputs = lowering.add_nodes();
  graph.simplify_sizes();
}

}  // namespace reprise
