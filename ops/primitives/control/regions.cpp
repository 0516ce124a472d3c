#include "ops/primitives/control/regions.h"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "runtime/support/error.h"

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

Iteration::Iteration(Builder& b, Value* number) : b_(b) {
  constexpr int64_t kMostNested = 1 << 16;
  require(b.iterations.empty() || ++b.nested_iterations <= kMostNested, Status::kUnsupported,
          "nested loops that unroll to over {} iterations are not supported", kMostNested);
  b.iterations.push_back(number);
}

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

Body add_body(Builder& b, const std::vector<Value*>& first_states, const LoopBody& body) {
  const Region region(b);
  Body added{b.region, b.add(Enter{b.region, Enter::Kind::kIteration}, {})[0], first_states};
  int number = 0;
  for (Value*& state : added.states) {
    if (!is_empty(state)) state = b.add(Enter{b.region, Enter::Kind::kState, number++}, {state})[0];
  }
  const Iteration iteration(b, added.iteration);
  const std::vector<Value*> given = body(added.iteration, added.states);
  for (size_t index = 0; index < given.size(); ++index) {
    const bool is_state = index < first_states.size();
    if (is_state) require_alike(b, first_states[index], given[index]);
    (is_state ? added.next_states : added.rows).push_back(given[index]);
  }
  return added;
}

LoopResults add_loop(Builder& b, const Body& body, Value* limit, bool has_condition,
                     const Size& capacity) {
  std::vector inputs{body.iteration, limit};
  append_filled(inputs, body.states);
  const int states = static_cast<int>(inputs.size()) - 2;
  append_filled(inputs, body.next_states);
  LoopResults results{nullptr, body.states};
  for (Value* row : body.rows) {
    Shape shape = row->shape;
    shape.insert(shape.begin(), capacity);
    results.stacks.push_back(b.broadcast(row, shape));  // only its type matters
    if (!is_empty(results.stacks.back())) inputs.push_back(row);
  }
  const std::vector<Value*> outputs =
      b.add(Loop{b.region, body.region, states, has_condition, capacity}, inputs);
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

bool is_worth_unrolling(const Builder& b, const Size& count) {
  constexpr int64_t kMostUnrolled = 8;
  return count.is_constant() && count.hint() > 0 && count.hint() <= kMostUnrolled &&
         b.iterations.size() < 2;
}

LoopResults repeat(Builder& b, const Size& count, const std::vector<Value*>& states,
                   const LoopBody& body) {
  if (is_worth_unrolling(b, count)) return unroll(b, count.hint(), states, body);
  return add_loop(b, add_body(b, states, body), b.sizes({count}, {}), false, count);
}

Value* row_of(Builder& b, Value* table, Value* index) {
  if (index->is_constant) return b.gather(table, index, 0);
  std::vector<Expr> at = positions(table->rank() - 1);
  at.insert(at.begin(), index);
  return b.map({table->shape.begin() + 1, table->shape.end()},
               lookup(capture(b, table, b.region), at));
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
