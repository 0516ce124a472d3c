#include "graphs/passes/rewriter.h"

#include <algorithm>
#include <utility>

#include "runtime/error.h"

namespace reprise {

bool Rewriter::sweep(Graph& graph, const Rule& rule) {
  Rewriter rewriter(graph);
  const std::vector<Op*> ops = graph.live_ops();
  rewriter.live_.insert(ops.begin(), ops.end());
  for (const Op* op : ops) {
    for (Value* output : op->outputs) output->uses = 0;
    for (Value* input : op->inputs) ++input->uses;
  }
  for (Value* output : graph.outputs) ++output->uses;

  const auto refresh = [&](std::vector<Value*>& values) {
    for (Value*& value : values) value = rewriter.current(value);
  };
  for (Op* op : ops) {
    if (!rewriter.live_.contains(op)) continue;
    refresh(op->inputs);
    op->update_constness();
    rewriter.nodes = op->nodes;
    rule(rewriter, *op);
  }
  if (rewriter.replacements_.empty()) return false;
  for (Op* op : rewriter.live_) refresh(op->inputs);
  refresh(graph.outputs);
  return true;
}

Value* Rewriter::current(Value* value) const {
  for (auto found = replacements_.find(value); found != replacements_.end();
       found = replacements_.find(value))
    value = found->second;
  return value;
}

void Rewriter::retain(Value* value, int uses, std::vector<Op*>& born) {
  Op* op = value->op;
  if (live_.insert(op).second) {
    born.push_back(op);
    for (Value* output : op->outputs) output->uses = 0;
    for (Value*& input : op->inputs) retain(input = current(input), 1, born);
  }
  value->uses += uses;
}

/// Drops `op` if nothing reads it, and then whatever only it read. Returns the nodes they covered.
std::vector<int> Rewriter::release(Op* op) {
  std::vector<int> covered;
  for (std::vector<Op*> pending{op}; !pending.empty();) {
    Op* next = pending.back();
    pending.pop_back();
    if (std::ranges::any_of(next->outputs, &Value::uses) || live_.erase(next) == 0) continue;
    if (next->as<Weight>() == nullptr)
      covered.insert(covered.end(), next->nodes.begin(), next->nodes.end());
    for (Value* stale : next->inputs) {
      Value* input = current(stale);
      --input->uses;
      pending.push_back(input->op);
    }
  }
  return covered;
}

void Rewriter::replace(Value* old, Value* replacement) {
  replacement = current(replacement);
  if (replacement == old) return;
  require(old->dtype == replacement->dtype && guards.equal(old->shape, replacement->shape),
          Status::kInternal, "a rewrite turned {} into {}", *old, *replacement);
  std::vector<Op*> born;
  retain(replacement, std::exchange(old->uses, 0), born);
  replacements_[old] = replacement;
  const std::vector<int> covered = release(old->op);
  for (Op* op : born) {
    if (op->as<View>() != nullptr || op->outputs[0]->is_constant) continue;
    op->nodes.insert(op->nodes.end(), covered.begin(), covered.end());
    std::ranges::sort(op->nodes);
    op->nodes.erase(std::ranges::unique(op->nodes).begin(), op->nodes.end());
  }
}

std::vector<Value*> with_epilogue(Builder& b, const Op& op, const Expr& epilogue,
                                  std::vector<Value*> operands) {
  if (operands.empty())
    operands.assign(op.inputs.begin(), op.inputs.begin() + own_operand_count(op.attributes));
  Attributes attributes = op.attributes;
  *epilogue_of(attributes) = to_formula(epilogue, operands);
  return b.add(std::move(attributes), std::move(operands));
}

}  // namespace reprise
