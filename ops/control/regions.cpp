#include "ops/control/regions.h"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "runtime/error.h"

namespace reprise {
namespace {

/// While it lives, the builder is inside a new region.
class Region {
 public:
  explicit Region(Builder& b) : b_(b), outer_(std::exchange(b.region, ++b.latest_region)) {}
  Region(const Region&) = delete;
  Region& operator=(const Region&) = delete;
  ~Region() { b_.region = outer_; }

 private:
  Builder& b_;
  int outer_;
};

// An empty tensor has no memory, so it is never an operand of a region.
bool is_empty(const Value* value) { return product(value->shape) == 0; }

void require_alike(Builder& b, const Value* wanted, const Value* given) {
  require(wanted->dtype == given->dtype && b.guards.equal(wanted->shape, given->shape),
          Status::kUnsupported, "a region gives {} where {} is wanted", *given, *wanted);
}

/// Puts `results` in the places of those values that are not empty, and gives the rest of them.
std::span<Value* const> fill_in(std::vector<Value*>& values, std::span<Value* const> results) {
  size_t used = 0;
  for (Value*& value : values) {
    if (!is_empty(value)) value = results[used++];
  }
  return results.subspan(used);
}

void append_filled(std::vector<Value*>& inputs, std::span<Value* const> values) {
  std::ranges::remove_copy_if(values, std::back_inserter(inputs), is_empty);
}

}  // namespace

Value* capture(Builder& b, Value* value, int region) {
  return value->is_constant || is_empty(value) ? value : b.add(Enter{region}, {value})[0];
}

std::vector<Value*> add_if(Builder& b, Value* condition, const Branch& then_branch,
                           const Branch& else_branch) {
  If attributes{b.region};
  const auto build = [&](const Branch& branch, int& number) {
    const Region region(b);
    number = b.region;
    return branch();
  };
  std::vector<Value*> results = build(then_branch, attributes.then_region);
  const std::vector<Value*> others = build(else_branch, attributes.else_region);
  for (size_t index = 0; index < results.size(); ++index)
    require_alike(b, results[index], others.at(index));
  std::vector inputs{condition};
  append_filled(inputs, results);
  append_filled(inputs, others);
  if (inputs.size() > 1) fill_in(results, b.add(attributes, inputs));
  return results;
}

LoopResults add_loop(Builder& b, Value* limit, const std::vector<Value*>& states,
                     bool has_condition, const Size& capacity, const LoopBody& body) {
  Loop loop{b.region, 0, 0, has_condition, capacity};
  const Region region(b);
  loop.region = b.region;
  LoopResults results{b.add(Enter{loop.region, Enter::Kind::kIteration}, {})[0], states};
  for (Value*& state : results.states) {
    if (!is_empty(state))
      state = b.add(Enter{loop.region, Enter::Kind::kState, loop.states++}, {state})[0];
  }
  const Iteration iteration(b, results.iterations);
  const std::vector<Value*> given = body(results.iterations, results.states);

  std::vector inputs{results.iterations, limit};
  append_filled(inputs, results.states);
  for (size_t index = 0; index < states.size(); ++index)
    require_alike(b, states[index], given.at(index));
  append_filled(inputs, std::span(given).first(states.size()));
  for (Value* row : std::span(given).subspan(states.size())) {
    Shape shape = row->shape;
    shape.insert(shape.begin(), capacity);
    results.stacks.push_back(b.broadcast(row, shape));  // only its type matters
    if (!is_empty(results.stacks.back())) inputs.push_back(row);
  }
  const std::vector<Value*> outputs = b.add(loop, inputs);
  results.iterations = outputs[0];
  fill_in(results.stacks, fill_in(results.states, std::span(outputs).subspan(1)));
  return results;
}

LoopResults unroll(Builder& b, int64_t count, std::vector<Value*> states, const LoopBody& body) {
  const size_t carried = states.size();
  std::vector<std::vector<Value*>> rows;
  for (int64_t number = 0; number < count; ++number) {
    const Iteration iteration(b, b.sizes({number}, {}));
    states = body(b.iterations.back(), states);
    rows.resize(states.size() - carried);
    for (size_t index = 0; index < rows.size(); ++index)
      rows[index].push_back(b.unsqueeze(states[carried + index], 0));
    states.resize(carried);
  }
  LoopResults results{b.sizes({count}, {}), states};
  for (const std::vector<Value*>& parts : rows) results.stacks.push_back(b.concat(parts, 0));
  return results;
}

LoopResults repeat(Builder& b, const Size& count, const std::vector<Value*>& states,
                   const LoopBody& body) {
  constexpr int64_t kMostUnrolled = 8;
  if (count.is_constant() && count.hint() > 0 && count.hint() <= kMostUnrolled)
    return unroll(b, count.hint(), states, body);
  return add_loop(b, b.sizes({count}, {}), states, false, count, body);
}

std::map<int, std::vector<const Op*>> ops_by_region(std::span<Value* const> outputs) {
  std::map<int, std::vector<const Op*>> ops;
  std::unordered_map<const Op*, int> regions;
  for (const Op* op : ops_behind(outputs)) {
    int region = 0;
    for (const Value* input : op->inputs) region = std::max(region, regions[input->op]);
    if (const auto* enter = op->as<Enter>()) region = enter->region;
    if (const auto* branch = op->as<If>()) region = branch->outer;
    if (const auto* loop = op->as<Loop>()) region = loop->outer;
    ops[regions[op] = region].push_back(op);
  }
  return ops;
}

}  // namespace reprise
