#include "ops/graph.h"

#include <algorithm>
#include <memory_resource>
#include <unordered_set>

#include "ops/registry.h"
#include "runtime/error.h"

namespace reprise {

void Op::update_constness() {
  bool constant = as<Input>() == nullptr && as<Custom>() == nullptr && as<Enter>() == nullptr &&
                  std::ranges::all_of(inputs, &Value::is_constant);
  if (constant)
    for_each_size(attributes, [&](const Size& size) { constant &= size.is_constant(); });
  for (Value* output : outputs) output->is_constant = constant;
}

Op* Graph::add(Attributes attributes, std::vector<Value*> inputs,
               const std::vector<Type>& results) {
  Op& op = ops_.emplace_back(Op{std::move(attributes), std::move(inputs)});
  for (const Type& type : results) {
    op.outputs.push_back(&values_.emplace_back(Value{type, &op, static_cast<int>(values_.size())}));
  }
  op.update_constness();
  return &op;
}

std::vector<Op*> Graph::live_ops() const { return ops_behind(outputs); }

void Graph::simplify_sizes() {
  const auto simplify = [&](Size& size) { size = guards.simplified(size); };
  for (Op* op : live_ops()) {
    for_each_size(op->attributes, simplify);
    for (Value* output : op->outputs) std::ranges::for_each(output->shape, simplify);
    op->update_constness();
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

// Iterative, because a model may be deeper than the stack.
std::vector<Op*> ops_behind(std::span<Value* const> roots,
                            const std::function<bool(const Value*)>& stop) {
  std::vector<Op*> order;
  std::pmr::monotonic_buffer_resource memory;  // every pass walks, and malloc would dominate
  std::pmr::unordered_set<const Op*> seen(&memory);
  std::vector<std::pair<Op*, size_t>> path;
  const auto enter = [&](const Value* value) {
    if (!(stop && stop(value)) && seen.insert(value->op).second) path.emplace_back(value->op, 0);
  };
  for (const Value* root : roots) {
    enter(root);
    while (!path.empty()) {
      const auto [op, next] = path.back();
      if (next < op->inputs.size()) {
        ++path.back().second;
        enter(op->inputs[next]);
      } else {
        order.push_back(op);
        path.pop_back();
      }
    }
  }
  return order;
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
