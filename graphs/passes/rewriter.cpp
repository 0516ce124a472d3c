#include "graphs/passes/rewriter.h"

#include <algorithm>
#include <utility>

#include "runtime/support/error.h"
#include "runtime/support/interruption.h"

namespace reprise {
namespace {

template <class T>
typename std::vector<T>::reference grown_to(std::vector<T>& table, int id) {
  if (id >= std::ssize(table)) table.resize(2 * static_cast<size_t>(id) + 1);
  return table[id];
}

}  // namespace

Rewriter::Census::Census(Graph& graph) : ops(graph.live_ops()) {
  for (Op* op : ops) {
    grown_to(is_live, op->outputs[0]->id) = true;
    op->update_constness();
    for (Value* output : op->outputs) output->uses = 0;
    for (Value* input : op->inputs) ++input->uses;
  }
  for (Value* output : graph.outputs) ++output->uses;
}

bool Rewriter::sweep(Graph& graph, const Rule& rule, const Census& census) {
  Rewriter rewriter(graph);
  rewriter.live_ = census.is_live;
  const auto refresh = [&](std::vector<Value*>& values) {
    for (Value*& value : values) value = rewriter.current(value);
  };
  for (Op* op : census.ops) {
    if (!rewriter.replacements_.empty()) {
      if (!rewriter.is_live(*op)) continue;
      refresh(op->inputs);
      op->update_constness();
    }
    check_interruption();
    rewriter.nodes = op->nodes;
    rule(rewriter, *op);
  }
  if (rewriter.replacements_.empty()) return false;
  for (Op* op : census.ops) {
    if (rewriter.is_live(*op)) refresh(op->inputs);
  }
  for (Op* op : rewriter.born_) {
    if (rewriter.is_live(*op)) refresh(op->inputs);
  }
  refresh(graph.outputs);
  return true;
}

bool Rewriter::is_live(const Op& op) const {
  const int id = op.outputs[0]->id;
  return id < std::ssize(live_) && live_[id];
}

void Rewriter::set_live(const Op& op, bool live) { grown_to(live_, op.outputs[0]->id) = live; }

Value* Rewriter::current(Value* value) const {
  while (value->id < std::ssize(replacements_) && replacements_[value->id] != nullptr)
    value = replacements_[value->id];
  return value;
}

void Rewriter::retain(Value* value, int uses) {
  Op* op = value->op;
  if (!is_live(*op)) {
    set_live(*op, true);
    born_.push_back(op);
    for (Value* output : op->outputs) output->uses = 0;
    for (Value*& input : op->inputs) retain(input = current(input), 1);
  }
  value->uses += uses;
}

/// Drops `op` if nothing reads it, and then whatever only it read. Returns the nodes they covered.
std::vector<int> Rewriter::release(Op* op) {
  std::vector<int> covered;
  for (std::vector<Op*> pending{op}; !pending.empty();) {
    Op* next = pending.back();
    pending.pop_back();
    if (std::ranges::any_of(next->outputs, &Value::uses) || !is_live(*next)) continue;
    set_live(*next, false);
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
  const size_t first_born = born_.size();
  retain(replacement, std::exchange(old->uses, 0));
  grown_to(replacements_, old->id) = replacement;
  const std::vector<int> covered = release(old->op);
  for (Op* op : std::span(born_).subspan(first_born)) {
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
