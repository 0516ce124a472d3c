#include "loaders/onnx/lower.h"

#include <algorithm>

#include "loaders/onnx/expert_loop.h"
#include "loaders/onnx/limits.h"
#include "loaders/onnx/masked_update.h"
#include "loaders/onnx/operator_table.h"
#include "loaders/onnx/ports.h"
#include "loaders/onnx/standard.h"
#include "ops/primitives/control/regions.h"

namespace reprise {
namespace {

/// No node can read a value of this name: it marks an input as left out.
constexpr const char* kRandomState = "";

/// An importer's formula would take integers where the standard wants floats, and round.
void check_dtypes(const Node& node, const std::vector<Value*>& inputs) {
  const StandardOperator* standard =
      node.domain.empty() ? standard_operator(node.op_type, node.opset) : nullptr;
  for (size_t index = 0; standard != nullptr && index < inputs.size(); ++index) {
    if (inputs[index] != nullptr) standard->check_input(index, inputs[index]->dtype);
  }
}

Tensor refuse_to_read(int /*port*/) {
  fail(Status::kUnsupported, "a size depends on an input's values");
}

/// Lowers one graph: the model's, or a subgraph, which also sees the values of those around it.
class Lowering {
 public:
  Lowering(const OnnxGraph& source, Builder& builder, Evaluator& evaluator,
           Lowering* outer = nullptr)
      : source_(source),
        builder_(builder),
        evaluator_(evaluator),
        outer_(outer),
        region_(builder.region),
        holding_(evaluator.stages, [this] { return live_values(); }) {}

  void bind(const std::string& name, Binding value) { values_[name] = std::move(value); }

  void bind_inputs(const std::vector<Binding>& arguments) {
    expect(arguments.size() == source_.inputs.size(), "its subgraph has {} inputs, but needs {}",
           source_.inputs.size(), arguments.size());
    for (size_t index = 0; index < arguments.size(); ++index)
      values_[source_.inputs[index].name] = arguments[index];
  }

  /// Gives the graph's outputs.
  std::vector<Binding> add_nodes() {
    while (current_ < std::ssize(source_.nodes)) {
      if (!add_run()) add_next_node();
    }
    std::vector<Binding> outputs;
    for (const Port& port : source_.outputs) {
      const auto* tensor = std::get_if<Value*>(&outputs.emplace_back(binding(port.name)));
      if (tensor == nullptr) continue;
      const DType dtype = (*tensor)->dtype;
      expect(port.dtype.value_or(dtype) == dtype, "the output '{}' is declared as {}, but is {}",
             port.name, port.dtype.value_or(dtype), dtype);
    }
    return outputs;
  }

  void list_tensors(LoweringLog& log) const {
    for (const auto& [name, bound] : values_) {
      const auto* tensor = std::get_if<Value*>(&bound);
      if (tensor != nullptr && name != kRandomState) log.tensors[name] = (*tensor)->dtype;
    }
  }

 private:
  void add_next_node(NodeRun* run = nullptr) {
    const Node& node = source_.nodes[current_];
    if (outer_ == nullptr) builder_.nodes = {current_};
    with_context(text("node '{}' ({})", node.name, node.operator_name()),
                 [&] { add_node(node, run); });
    drop_dead_sequences(node);
    ++current_;
  }

  std::unique_ptr<NodeRun> run_from_here() {
    const std::string type = source_.nodes[current_].operator_name();
    if (type != "NonZero" && type != "OneHot") return nullptr;
    if (last_readers_.empty()) find_last_readers();
    if (type == "OneHot")
      return may_loop_over_experts(source_, current_) ? std::make_unique<ExpertLoop>() : nullptr;
    const std::optional<int> last = end_of_masked_update(source_, current_, last_readers_);
    return last ? std::make_unique<MaskedUpdate>(*last) : nullptr;
  }

  /// Adds the nodes of a run that starts here, if they can do without ending a stage.
  bool add_run() {
    const std::unique_ptr<NodeRun> run = run_from_here();
    if (!run) return false;
    Stages no_stages(builder_, {}, nullptr);
    Evaluator evaluator(builder_.graph, refuse_to_read, no_stages);
    Lowering trial(source_, builder_, evaluator, outer_);
    trial.current_ = current_;
    trial.values_ = values_;
    trial.last_readers_ = last_readers_;
    try {
      while (run->goes_on(trial.current_)) {
        if (trial.current_ == std::ssize(source_.nodes)) return false;
        trial.add_next_node(run.get());
      }
      run->finish(trial.live_values());
    } catch (const Error& error) {
      if (error.status() == Status::kCancelled) throw;
      return false;  // a fault of the model's own will show again
    }
    current_ = trial.current_;
    values_ = std::move(trial.values_);
    return true;
  }

  /// The passes merge equal ops, but by then each NonZero would have ended a stage of its own.
  Results import_once(const Operator& entry, Import& import) {
    if (import.node.operator_name() != "NonZero") return entry.import(import);
    if (const auto known = non_zeros_.find(import.input(0)); known != non_zeros_.end())
      return known->second;
    return non_zeros_.emplace(import.input(0), entry.import(import)).first->second;
  }

  void add_node(const Node& node, NodeRun* run) {
    const Operator& entry = find_operator(node);
    Import import(builder_, evaluator_, node);
    if (entry.first_input == FirstInput::kSequence) {
      import.sequence = &sequence(node.inputs.at(0));
      import.take_sequence = [&] { return take_sequence(node.inputs[0]); };
    }
    for (const std::string& name : node.inputs) {
      const bool is_apart = import.sequence != nullptr && import.bindings.empty();
      const auto* tensor = std::get_if<Value*>(
          &import.bindings.emplace_back(name.empty() || is_apart ? Binding() : binding(name)));
      import.inputs.push_back(tensor != nullptr ? *tensor : nullptr);
    }
    check_dtypes(node, import.inputs);
    import.lower_body = std::bind_front(&Lowering::add_subgraph, this);
    import.random_key = std::bind_front(&Lowering::random_key, this);
    Value* replaced = run != nullptr ? run->lower(import) : nullptr;
    Results results = replaced != nullptr ? replaced : import_once(entry, import);
    if (results.element) results.values = {builder_.map(*results.element)};
    results.values.resize(node.outputs.size());
    for (size_t output = 0; output < node.outputs.size(); ++output) {
      if (!import.wants_output(output)) continue;
      if (auto* tensor = std::get_if<Value*>(&results.values[output])) {
        expect(*tensor != nullptr, "the operator has no output {} here", output);
        check_rank((*tensor)->rank());
        *tensor = folded(*tensor);
      }
      values_[node.outputs[output]] = std::move(results.values[output]);
    }
  }

  /// The sequence of this name, if it is this graph's own and no later node or output reads it.
  Sequence* dying_sequence(const std::string& name) {
    const auto found = values_.find(name);
    auto* items = found != values_.end() ? std::get_if<Sequence>(&found->second) : nullptr;
    if (items == nullptr) return nullptr;
    if (last_readers_.empty()) find_last_readers();
    return last_readers_[name] == current_ ? items : nullptr;
  }

  Sequence take_sequence(const std::string& name) {
    if (Sequence* items = dying_sequence(name)) return std::move(*items);
    return sequence(name);
  }

  /// To keep each sequence of a chain would take quadratic memory.
  void drop_dead_sequences(const Node& node) {
    for (const std::string& name : node.inputs) {
      if (dying_sequence(name) != nullptr) values_.erase(name);
    }
  }

  std::vector<Binding> add_subgraph(const OnnxGraph& subgraph,
                                    const std::vector<Binding>& arguments) {
    Lowering inner(subgraph, builder_, evaluator_, this);
    inner.bind_inputs(arguments);
    return inner.add_nodes();
  }

  const Binding& binding(const std::string& name) {
    if (const auto found = values_.find(name); found != values_.end()) return found->second;
    if (const auto found = source_.initializers.find(name); found != source_.initializers.end())
      return values_[name] = builder_.constant(found->second);
    if (outer_ == nullptr) fail(Status::kInvalidModel, "the value '{}' is undefined", name);
    const Binding& outside = outer_->binding(name);
    return outer_->region_ == region_ ? outside : values_[name] = captured(outside);
  }

  Binding captured(Binding bound) {
    const auto enter = [&](Value*& value) {
      if (!evaluator_.try_sizes(value)) value = capture(builder_, value, region_);
    };
    if (auto* tensor = std::get_if<Value*>(&bound)) enter(*tensor);
    if (auto* items = std::get_if<Sequence>(&bound)) std::ranges::for_each(items->items, enter);
    return bound;
  }

  /// A hash of the seed, the request's number, the node's place, and the numbers of the loops'
  /// iterations.
  Value* random_key(std::optional<double> seed) {
    int64_t place = current_;
    Lowering* root = this;
    for (; root->outer_ != nullptr; root = root->outer_)
      place = (place % INT32_MAX << 24) + root->outer_->current_;
    require(root->values_.contains(kRandomState), Status::kUnsupported,
            "random numbers are not supported here");
    const auto word = [](int64_t number) { return integer_literal(number, DType::kUInt64); };
    Value* state = std::get<Value*>(binding(kRandomState));
    Expr key = seed ? word(bits_as<int64_t>(*seed)) : lookup(state, {word(1)});
    key = call(Fn::kPhilox, {lookup(state, {word(0)}), key});
    key = call(Fn::kPhilox, {word(place), key});
    for (Value* iteration : builder_.iterations)
      key = call(Fn::kPhilox, {cast(iteration, DType::kUInt64), key});
    return builder_.map({}, key);
  }

  const Sequence& sequence(const std::string& name) {
    const Binding& bound = binding(name);
    const auto* items = std::get_if<Sequence>(&bound);
    if (items == nullptr || items->holds_maps)
      fail(Status::kInvalidModel, "'{}' must be a sequence of tensors", name);
    return *items;
  }

  /// The tensors that the current node, a later one or an output reads, in the order of their
  /// names.
  std::vector<Value*> live_values() {
    if (last_readers_.empty()) find_last_readers();
    std::vector<Binding> live;
    for (const auto& [name, reader] : last_readers_) {
      if (reader < current_ || source_.initializers.contains(name)) continue;
      if (const auto found = values_.find(name); found != values_.end())
        live.push_back(found->second);
    }
    return tensors_in(live);
  }

  void find_last_readers() {
    for (int index = 0; index < std::ssize(source_.nodes); ++index) {
      for (const std::string& name : source_.nodes[index].inputs) last_readers_[name] = index;
      for (const std::string& name : source_.nodes[index].captures) last_readers_[name] = index;
    }
    for (const Port& port : source_.outputs) last_readers_[port.name] = INT32_MAX;
  }

  /// Shape arithmetic becomes its result at once, so that each element depends only on its own
  /// sizes. A single fixed size becomes a literal, as does a scale that is computed from it.
  Value* folded(Value* value) {
    const std::optional<Shape>& sizes = evaluator_.try_sizes(value);
    if (!sizes || value->from<Weight>() != nullptr) return value;
    const bool folds = !value->is_constant || sizes->size() == 1;
    return folds ? builder_.sizes(*sizes, value->shape, value->dtype) : value;
  }

  const OnnxGraph& source_;
  Builder& builder_;
  Evaluator& evaluator_;
  Lowering* outer_;
  int region_;
  int current_ = 0;  // node
  std::unordered_map<std::string, Binding> values_;
  std::map<std::string, int> last_readers_;
  std::map<const Value*, Results> non_zeros_;  // by their input
  Stages::Holding holding_;
};

}  // namespace

std::optional<StageEnd> lower(const OnnxModel& model, const std::vector<Dims>& input_shapes,
                              const Evaluator::InputReader& read_input, Graph& graph,
                              const Stages::Past* past, PortForms* forms, LoweringLog* log) {
  Builder builder(graph);
  Stages stages(builder, input_shapes, past);
  Evaluator evaluator(graph, read_input, stages);
  Lowering lowering(model, builder, evaluator);
  const RequestInputs inputs = add_inputs(builder, model, input_shapes, forms);
  for (const auto& [name, value] : inputs.named) lowering.bind(name, value);
  if (inputs.random_state != nullptr) lowering.bind(kRandomState, inputs.random_state);
  std::optional<StageEnd> end;
  try {
    const std::vector<Binding> outputs = lowering.add_nodes();
    graph.outputs =
        forms != nullptr ? flatten(builder, outputs, forms->outputs) : as_tensors(outputs);
  } catch (const Stages::Ended& ended) {
    graph.outputs = ended.outputs;
    end = ended.end;
  }
  if (log != nullptr) lowering.list_tensors(*log);
  graph.simplify_sizes();
  return end;
}

std::vector<Value*> lower_with_inputs(const OnnxModel& model, Builder& builder,
                                      const std::vector<Value*>& inputs) {
  Stages stages(builder, {}, nullptr);
  Evaluator evaluator(builder.graph, refuse_to_read, stages);
  Lowering lowering(model, builder, evaluator);
  lowering.bind_inputs({inputs.begin(), inputs.end()});
  std::vector<Value*> outputs;
  read_mapped(model.mapped_files, [&] { outputs = as_tensors(lowering.add_nodes()); });
  return outputs;
}

}  // namespace reprise
