// If, Loop and Scan. Each stays on the device where its subgraph keeps to one set of shapes. Where
// it does not, the host decides each branch and iteration, at the end of a stage if need be.
#include <algorithm>

#include "loaders/onnx/operator_table.h"
#include "ops/ir/stages.h"
#include "ops/primitives/control/regions.h"

namespace reprise {
namespace {

/// What `lower` gives, unless it fails. What it built is then simply never live, and a fault that
/// is the model's own shows again when the subgraph is lowered for the host to decide.
///
/// Each failure lowers the subgraph twice, which would double at each level of a nest. So inside
/// one outermost attempt a node may fail only a few times. It gets more than one try because it may
/// succeed once a loop around it is unrolled.
template <class Lower>
auto attempt(Import& in, const Lower& lower) -> std::optional<decltype(lower())> {
  constexpr int kMostFailures = 3;
  constexpr size_t kMostForgotten = 8;  // a deep nest would otherwise fail anew from each level
  auto& failures = in.b.failed_regions;
  if (in.b.region == 0 && failures.size() <= kMostForgotten) failures.clear();
  const auto own = failures.find(&in.node);
  if (in.b.region != 0 && own != failures.end() && own->second >= kMostFailures)
    return std::nullopt;
  try {
    return lower();
  } catch (const Error& error) {
    const Status status = error.status();
    if (status == Status::kInternal || status == Status::kOutOfMemory ||
        status == Status::kCancelled)
      throw;
    ++failures[&in.node];
    return std::nullopt;
  }
}

Value* as_condition(Builder& b, Value* value) {
  expect(value->dtype == DType::kBool, "the condition must be bool, not {}", value->dtype);
  expect(b.guards.equal(product(value->shape), 1), "the condition must hold one value, not {}",
         product(value->shape).hint());
  return b.reshape(value, {});
}

bool holds(Import& in, Value* condition) {
  return !in.guards.equal(in.evaluator.sizes(condition)[0], 0);
}

/// Whether the condition follows from sizes, constants and flags among the model's inputs. A flag
/// makes at most two variants, and each is fused as if there were no branch.
bool is_settled_early(Import& in, Value* condition) {
  if (in.evaluator.try_sizes(condition)) return true;
  return !in.evaluator.depends_on_data(condition) &&
         std::ranges::all_of(ops_behind({&condition, 1}), [](const Op* op) {
           const auto* input = op->as<Input>();
           return input == nullptr || (input->dtype == DType::kBool && product(input->shape) == 1);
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
  Value* condition = as_condition(in.b, in.input(0));
  const OnnxGraph& then_branch = *in.attribute<Subgraph>("then_branch");
  const OnnxGraph& else_branch = *in.attribute<Subgraph>("else_branch");
  const auto on_device = [&] {
    return add_if(
        in.b, condition, [&] { return in.lower_subgraph(then_branch, {}); },
        [&] { return in.lower_subgraph(else_branch, {}); });
  };
  if (!is_settled_early(in, condition)) {
    if (const auto results = attempt(in, on_device)) return *results;
  }
  return in.lower_body(holds(in, condition) ? then_branch : else_branch, {});
}

void check_loop(const NodeReader& in) {
  const OnnxGraph& body = *in.attribute<Subgraph>("body");
  const size_t states = std::max<size_t>(in.node.inputs.size(), 2) - 2;
  expect(body.inputs.size() == states + 2 && body.outputs.size() > states,
         "the body has {} inputs and {} outputs for {} states", body.inputs.size(),
         body.outputs.size(), states);
}

/// An unrolled loop is likely to reach such a limit, and then serves no other anyway.
constexpr int64_t kMostFixedTrips = 2048;

class LoopImport {
 public:
  explicit LoopImport(Import& in)
      : in_(in),
        b_(in.b),
        body_(*in.attribute<Subgraph>("body")),
        true_(b_.sizes({1}, {}, DType::kBool)),
        limit_(in.has_input(0) ? in.scalar(0) : b_.sizes({INT64_MAX}, {})),
        states_(in.bindings.begin() + std::min<ptrdiff_t>(2, std::ssize(in.bindings)),
                in.bindings.end()),
        carried_(states_.size() + 1) {
    expect(limit_->dtype == DType::kInt64, "the trip count must be int64, not {}", limit_->dtype);
    for (size_t index = 2; index < in.bindings.size(); ++index)
      expect(in.has_input(index), "input {} is missing", index);
    states_.insert(states_.begin(), in.has_input(1) ? as_condition(b_, in.input(1)) : true_);
  }

  Results lower() {
    const std::optional<Body> body = attempt(in_, [&] {
      return add_body(b_, as_tensors(states_), [&](Value* number, const std::vector<Value*>& x) {
        return as_tensors(iterate(number, {x.begin(), x.end()}));
      });
    });
    if (!body) return unrolled();
    const bool only_counts = is_true(std::get<Value*>(states_[0])) && is_true(body->next_states[0]);
    const std::optional<Shape> limit = in_.evaluator.try_sizes(limit_);
    if (only_counts && limit && is_worth_unrolling(b_, (*limit)[0])) return unrolled();
    LoopResults results = body->rows.empty() ? add_loop(b_, *body, limit_, true, 0)
                          : only_counts && in_.has_input(0)
                              ? add_loop(b_, *body, limit_, true, in_.guards.max(in_.size(0), 0))
                              : stack_until_done(*body, limit ? (*limit)[0] : INT64_MAX);
    results.states.insert(results.states.end(), results.stacks.begin(), results.stacks.end());
    return std::vector(results.states.begin() + 1, results.states.end());
  }

 private:
  bool is_true(Value* condition) const {
    const std::optional<Shape>& known = in_.evaluator.try_sizes(condition);
    return known && (*known)[0] == 1;
  }

  /// From the condition and the states, the next of each and then the rows.
  std::vector<Binding> iterate(Value* number, std::vector<Binding> arguments) const {
    const auto as_declared = [&](Value* scalar, const Port& port) {
      return b_.reshape(scalar, Shape(port.dims ? port.dims->size() : 0, 1));
    };
    arguments[0] = as_declared(true_, body_.inputs[1]);
    arguments.insert(arguments.begin(), as_declared(number, body_.inputs[0]));
    std::vector<Binding> results = in_.lower_body(body_, arguments);
    const bool ignores_condition = in_.has_input(0) && !in_.has_input(1);
    results[0] = ignores_condition ? true_ : as_condition(b_, as_tensors({results.data(), 1})[0]);
    return results;
  }

  /// The stacks' length is read back. If they could take too much room before that, a first pass
  /// only counts the iterations.
  LoopResults stack_until_done(const Body& body, const Size& limit) {
    constexpr int64_t kMostSpareBytes = 256 << 20;
    Size row_bytes = 1;
    for (const Value* row : body.rows) row_bytes += product(row->shape) * size_of(row->dtype);
    if (in_.guards.less(floor_div(kMostSpareBytes, row_bytes), limit)) {
      const Size count = in_.read_count(add_loop(b_, body, limit_, true, 0).iterations, {});
      return add_loop(b_, body, b_.sizes({count}, {}), false, count);
    }
    LoopResults results = add_loop(b_, body, limit_, true, in_.guards.max(limit, 0));
    std::vector<Value*> held = results.states;
    held.insert(held.end(), results.stacks.begin(), results.stacks.end());
    const Size count = in_.read_count(results.iterations, held);
    for (Value*& stack : results.stacks) stack = b_.slice(stack, 0, 0, count);
    return results;
  }

  Results unrolled() {
    std::vector<std::vector<Value*>> rows(body_.outputs.size() - carried_);
    const Stages::Holding holding(in_.evaluator.stages, [&] {
      std::vector<Value*> held = tensors_in(states_);
      for (const std::vector<Value*>& parts : rows)
        held.insert(held.end(), parts.begin(), parts.end());
      return held;
    });
    const Size limit = in_.evaluator.sizes(limit_)[0];
    if (limit.hint() <= kMostFixedTrips) in_.guards.fix(limit);
    int64_t count = 0;
    while (in_.guards.less(count, limit) && holds(in_, std::get<Value*>(states_[0]))) {
      const Iteration iteration(b_, b_.sizes({count}, {}));
      in_.unrolled_steps(++count);
      states_ = iterate(b_.iterations.back(), states_);
      const std::vector<Value*> made = as_tensors(std::span(states_).subspan(carried_));
      for (size_t i = 0; i < rows.size(); ++i) rows[i].push_back(b_.unsqueeze(made[i], 0));
      states_.resize(carried_);
    }
    std::vector<Binding> results(states_.begin() + 1, states_.end());
    for (size_t i = 0; i < rows.size(); ++i)
      results.emplace_back(count > 0 ? b_.concat(rows[i], 0)
                                     : no_rows(body_.outputs[carried_ + i]));
    return results;
  }

  /// The body never ran, so only the file can say what its rows are like.
  Value* no_rows(const Port& port) const {
    require(port.dtype.has_value(), Status::kBadRequest,
            "the loop runs no iteration, and the file gives '{}' no type", port.name);
    Shape shape{0};
    for (const int64_t dim : port.dims.value_or(Dims{}))
      shape.emplace_back(std::max<int64_t>(dim, 0));
    return b_.fill(shape, literal(0, *port.dtype));
  }

  Import& in_;
  Builder& b_;
  const OnnxGraph& body_;
  Value* true_;
  Value* limit_;
  std::vector<Binding> states_;  // the condition, and then the node's own
  size_t carried_;               // how many those are
};

/// A list with an entry for each scanned input or output; zeros by default.
Dims scan_attribute(const Import& in, std::string_view name, size_t count) {
  auto values = in.attribute<Dims>(name, Dims(count));
  expect(values.size() == count, "'{}' must have {} values, not {}", name, count, values.size());
  return values;
}

Value* reversed(Builder& b, Value* x) { return b.slice(x, 0, x->dim(0) - 1, x->dim(0), -1); }

/// Runs a Scan's body along the first axis of each of the last `scanned` operands. The others are
/// the first states. Gives the last states, and then the stacks.
std::vector<Value*> scan_rows(Import& in, std::vector<Value*> states, size_t scanned,
                              std::string_view directions) {
  const OnnxGraph& graph = *in.attribute<Subgraph>("body");
  std::vector<Value*> sources(states.end() - static_cast<ptrdiff_t>(scanned), states.end());
  states.resize(states.size() - scanned);
  expect(graph.outputs.size() >= states.size(), "the body has {} outputs for {} states",
         graph.outputs.size(), states.size());
  const Size length = sources[0]->dim(0);
  const Dims is_reversed = scan_attribute(in, directions, scanned);
  for (size_t i = 0; i < scanned; ++i) {
    require(in.guards.equal(sources[i]->dim(0), length), Status::kBadRequest,
            "the scanned inputs have the lengths {} and {}", length.hint(),
            sources[i]->dim(0).hint());
    if (is_reversed[i] != 0) sources[i] = reversed(in.b, sources[i]);
  }
  const LoopBody body = [&](Value* step, std::vector<Value*> arguments) {
    for (Value* source : sources) arguments.push_back(row_of(in.b, source, step));
    return in.lower_subgraph(graph, arguments);
  };
  std::optional<LoopResults> results =
      attempt(in, [&] { return repeat(in.b, length, states, body); });
  if (!results) results = unroll(in.b, in.unrolled_steps(length), states, body);
  results->states.insert(results->states.end(), results->stacks.begin(), results->stacks.end());
  return results->states;
}

size_t count_scanned(const Import& in, size_t operands) {
  const size_t scanned = in.positive("num_scan_inputs");
  expect(scanned <= operands, "'num_scan_inputs' is {}, but there are {} inputs", scanned,
         operands);
  return scanned;
}

/// Opset 8 scans each sample of a batch by itself, as far as its own length.
Results scan_batch(Import& in) {
  Builder& b = in.b;
  const size_t scanned = count_scanned(in, in.inputs.size() - 1);
  const size_t carried = in.inputs.size() - 1 - scanned;
  const Value* last = in.input(carried + scanned);
  checked_axis(1, last->rank());
  const Size most = last->dim(1);
  const int64_t batch = in.unrolled_steps(last->dim(0));
  if (in.has_input(0)) in.input_of_shape(0, {batch});
  const Shape lengths = in.has_input(0) ? in.sizes(0) : Shape(batch, most);
  const LoopBody scan_sample = [&](Value* sample, const std::vector<Value*>& /*states*/) {
    const Size length = lengths[in.evaluator.sizes(sample)[0].hint()];
    require(!in.guards.less(length, 0) && !in.guards.less(most, length), Status::kBadRequest,
            "the length {} is out of range for {} steps", length.hint(), most.hint());
    std::vector<Value*> operands;
    for (size_t i = 0; i < carried + scanned; ++i) {
      Value* x = in.input(1 + i);
      checked_axis(i < carried ? 0 : 1, x->rank());
      require(
          in.guards.equal(x->dim(0), batch) && (i < carried || in.guards.equal(x->dim(1), most)),
          Status::kBadRequest, "the shapes {} and {} do not suit one batch", hints(x->shape),
          hints(last->shape));
      x = row_of(b, x, sample);
      operands.push_back(i < carried ? x : b.slice(x, 0, 0, length));
    }
    std::vector<Value*> results = scan_rows(in, operands, scanned, "directions");
    for (Value*& stack : std::span(results).subspan(carried)) {
      Shape missing(stack->rank());
      missing[0] = most - length;
      stack = b.pad(stack, Shape(stack->rank()), missing, literal(0, stack->dtype));
    }
    return results;
  };
  return unroll(b, batch, {}, scan_sample).stacks;
}

Results scan(Import& in) {
  if (in.node.opset < 9) return scan_batch(in);
  const size_t scanned = count_scanned(in, in.inputs.size());
  const size_t carried = in.inputs.size() - scanned;
  const Dims input_axes = scan_attribute(in, "scan_input_axes", scanned);
  std::vector<Value*> operands;
  for (size_t i = 0; i < carried + scanned; ++i) {
    Value* x = in.input(i);
    operands.push_back(
        i < carried ? x : in.b.move_axis(x, checked_axis(input_axes[i - carried], x->rank()), 0));
  }
  std::vector<Value*> results = scan_rows(in, operands, scanned, "scan_input_directions");
  const std::span stacks = std::span(results).subspan(carried);
  const Dims output_axes = scan_attribute(in, "scan_output_axes", stacks.size());
  const Dims is_reversed = scan_attribute(in, "scan_output_directions", stacks.size());
  for (size_t i = 0; i < stacks.size(); ++i) {
    if (is_reversed[i] != 0) stacks[i] = reversed(in.b, stacks[i]);
    stacks[i] = in.b.move_axis(stacks[i], 0, checked_axis(output_axes[i], stacks[i]->rank()));
  }
  return results;
}

}  // namespace

OperatorTable control_flow_operators() {
  return {
      {"If", 1, 1, 1, branch, check_if},
      {"Loop", 1, 0, kAnyCount, [](Import& in) { return LoopImport(in).lower(); }, check_loop},
      {"Scan", 8, 1, kAnyCount, scan},
  };
}

}  // namespace reprise
