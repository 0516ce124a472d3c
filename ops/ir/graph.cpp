#include "ops/ir/graph.h"

#include <algorithm>
#include <memory_resource>
#include <unordered_set>
#include <utility>

#include "ops/ir/registry.h"
#include "runtime/support/error.h"
#include "runtime/support/interruption.h"

namespace reprise {
namespace {

/// `enters` must hold at most once for each op. Iterative: a model may be deeper than the stack.
template <class Enters>
std::vector<Op*> walk(std::span<Value* const> roots, const Enters& enters) {
  std::vector<Op*> order;
  std::vector<std::pair<Op*, size_t>> path;
  for (const Value* root : roots) {
    if (enters(root)) path.emplace_back(root->op, 0);
    while (!path.empty()) {
      const auto [op, next] = path.back();
      if (next < op->inputs.size()) {
        ++path.back().second;
        if (enters(op->inputs[next])) path.emplace_back(op->inputs[next]->op, 0);
      } else {
        order.push_back(op);
        path.pop_back();
      }
    }
  }
  return order;
}

}  // namespace

void Op::update_constness() {
  bool constant = as<Input>() == nullptr && as<Custom>() == nullptr && as<Enter>() == nullptr &&
                  std::ranges::all_of(inputs, &Value::is_constant);
  if (constant)
    for_each_size(attributes, [&](const Size& size) { constant &= size.is_constant(); });
  for (Value* output : outputs) output->is_constant = constant;
}

Op* Graph::add(Attributes attributes, std::vector<Value*> inputs,
               const std::vector<Type>& results) {
  check_interruption();
  Op& op = ops_.emplace_back(Op{std::move(attributes), std::move(inputs)});
  for (const Type& type : results) {
    op.outputs.push_back(&values_.emplace_back(Value{type, &op, static_cast<int>(values_.size())}));
  }
  op.update_constness();
  return &op;
}

// Every pass does this, and on a large graph a hash set would miss the cache at each step.
std::vector<Op*> Graph::live_ops() const {
  std::vector<char> seen(values_.size());  // an op goes by its first result
  return walk(outputs, [&](const Value* value) {
    return !std::exchange(seen[value->op->outputs[0]->id], 1);
  });
}

void Graph::simplify_sizes() {
  const auto simplify = [&](Size& size) { size = guards.simplified(size); };
  for (Op* op : live_ops()) {
    for_each_size(op->attributes, simplify);
    for (Value* output : op->outputs) std::ranges::for_each(output->shape, simplify);
    op->update_constness();
  }
}

int64_t Graph::typical(const Size& size) const {
  constexpr int64_t kUsualDimension = 64;
  if (!ignores_hints) return size.hint();
  try {
    return size.substitute([](int /*symbol*/, int64_t /*hint*/) { return kUsualDimension; }).hint();
  } catch (const Error&) {  // no request could have such dimensions
    return kUsualDimension;
  }
}

void Graph::verify() {
  for (const Op* op : live_ops()) {
    try {
      const std::vector<Type> types =
          registry().schema(op->attributes).infer(op->attributes, op->inputs, guards);
      const bool same =
          std::ranges::equal(types, op->outputs, [&](const Type& type, const Value* value) {
            return type.dtype == value->dtype && guards.equal(type.shape, value->shape);
          });
      require(same, Status::kInternal, "its results should be {}", types);
    } catch (const Error& error) {
      fail(Status::kInternal, "the op list is broken at {}: {}", signature(*op), error.what());
    }
  }
}

std::vector<Op*> ops_behind(std::span<Value* const> roots,
                            const std::function<bool(const Value*)>& stop) {
  std::pmr::monotonic_buffer_resource memory;  // malloc would dominate
  std::pmr::unordered_set<const Op*> seen(&memory);
  return walk(roots, [&](const Value* value) {
    return !(stop && stop(value)) && seen.insert(value->op).second;
  });
}

std::string signature(const Op& op) {
  // A formula's text does not say to what its core is rounded.
  std::string result = text("{} {}", op.outputs[0]->dtype, op.attributes);
  for (const Value* input : op.inputs) result += text(" %{}", input->id);
  return result;
}

std::string to_string(const Type& type) { return text("{}{}", type.dtype, type.shape); }

std::string to_string(const Graph& graph) {
  std::string result;
  for (const Op* op : graph.live_ops()) {
    for (const Value* output : op->outputs) result += text("%{}:{} ", output->id, *output);
    result += text("= {}\n", signature(*op));
  }
  result += "return";
  for (const Value* output : graph.outputs) result += text(" %{}", output->id);
  return result;
}

}  // namespace reprise
