// Control flow that is settled while the model is lowered.
#include <algorithm>

#include "loaders/onnx/operator_table.h"

namespace reprise {
namespace {

/// Whether `value` follows from sizes, constants and inputs that are a few integers or booleans.
/// Each value of such an input makes a variant, which would not do for a model's data.
bool is_settled_early(Value* value) {
  constexpr int64_t kMostElements = 8;
  return std::ranges::all_of(ops_behind({&value, 1}), [](const Op* op) {
    const auto* input = op->as<Input>();
    if (input == nullptr) return true;
    const Size count = product(input->shape);
    if (input->dtype == DType::kBool && count.hint() == 1) return true;
    return !is_float(input->dtype) && count.is_constant() && count.hint() <= kMostElements;
  });
}

void check_if(const NodeReader& in) {
  for (const char* name : {"then_branch", "else_branch"}) {
    const size_t count = in.attribute<Subgraph>(name)->outputs.size();
    expect(count == in.node.outputs.size(), "'{}' has {} outputs, but the node has {}", name, count,
           in.node.outputs.size());
  }
}

Results branch(Import& in) {
  Value* condition = in.scalar(0);
  expect(condition->dtype == DType::kBool, "the condition must be bool, not {}", condition->dtype);
  require(is_settled_early(condition), Status::kUnsupported,
          "a condition that depends on a tensor's data is not supported");
  const bool holds = !in.guards.equal(in.size(0), 0);
  return in.lower_subgraph(*in.attribute<Subgraph>(holds ? "then_branch" : "else_branch"), {});
}

/// A list with an entry for each scanned input or output; zeros by default.
Dims scan_attribute(const Import& in, std::string_view name, size_t count) {
  auto values = in.attribute<Dims>(name, Dims(count));
  expect(values.size() == count, "'{}' must have {} values, not {}", name, count, values.size());
  return values;
}

Results scan(Import& in) {
  const auto body = in.attribute<Subgraph>("body");
  const size_t scanned = in.positive("num_scan_inputs");
  expect(scanned <= in.inputs.size(), "'num_scan_inputs' is {}, but there are {} inputs", scanned,
         in.inputs.size());
  const size_t carried = in.inputs.size() - scanned;
  expect(body->outputs.size() >= carried, "the body has {} outputs for {} states",
         body->outputs.size(), carried);
  std::vector<std::vector<Value*>> rows(body->outputs.size() - carried);
  const Dims input_axes = scan_attribute(in, "scan_input_axes", scanned);
  const Dims input_reversed = scan_attribute(in, "scan_input_directions", scanned);
  const Dims output_axes = scan_attribute(in, "scan_output_axes", rows.size());
  const Dims output_reversed = scan_attribute(in, "scan_output_directions", rows.size());

  std::vector<Value*> states;
  std::vector<Value*> sources;
  for (size_t i = 0; i < carried; ++i) states.push_back(in.input(i));
  for (size_t i = 0; i < scanned; ++i) {
    Value* x = in.input(carried + i);
    sources.push_back(in.b.move_axis(x, checked_axis(input_axes[i], x->rank()), 0));
    require(in.guards.equal(sources[i]->dim(0), sources[0]->dim(0)), Status::kBadRequest,
            "the scanned inputs have the lengths {} and {}", sources[0]->dim(0).hint(),
            sources[i]->dim(0).hint());
  }
  const int64_t steps = in.unrolled_steps(sources[0]->dim(0));
  for (int64_t step = 0; step < steps; ++step) {
    for (size_t i = 0; i < scanned; ++i) {
      const int64_t at = input_reversed[i] != 0 ? steps - 1 - step : step;
      states.push_back(in.b.squeeze(in.b.slice(sources[i], 0, at, 1), 0));
    }
    states = in.lower_subgraph(*body, states);
    for (size_t i = 0; i < rows.size(); ++i)
      rows[i].push_back(in.b.unsqueeze(states[carried + i], 0));
    states.resize(carried);
  }
  for (size_t i = 0; i < rows.size(); ++i) {
    if (output_reversed[i] != 0) std::ranges::reverse(rows[i]);
    Value* stacked = in.b.concat(rows[i], 0);
    states.push_back(in.b.move_axis(stacked, 0, checked_axis(output_axes[i], stacked->rank())));
  }
  return states;
}

}  // namespace

OperatorTable control_flow_operators() {
  return {
      {"If", 1, 1, 1, branch, check_if},
      {"OptionalGetElement", 18, 1, 1, [](Import& in) -> Results { return in.input(0); }},
      {"OptionalHasElement", 18, 0, 1,
       [](Import& in) -> Results {
         return in.b.fill({}, literal(in.has_input(0) ? 1 : 0, DType::kBool));
       }},
      {"Scan", 9, 1, kAnyCount, scan},
  };
}

}  // namespace reprise
