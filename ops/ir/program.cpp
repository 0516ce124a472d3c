#include "ops/ir/program.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "ops/ir/concatenations.h"
#include "ops/ir/expr.h"
#include "ops/ir/registry.h"
#include "ops/primitives/control/regions.h"
#include "ops/primitives/cpu.h"
#include "ops/primitives/gemm/int16_weights.h"
#include "ops/primitives/view/layout.h"
#include "runtime/support/text.h"

namespace reprise {
namespace {

std::optional<Operand> if_accepted(const Op& op, size_t slot, const Type& type,
                                   const Layout& layout) {
  if (!layout.is_strided()) return std::nullopt;
  const Operand operand{type, -1, layout.offset, layout.strides()};
  const auto accepts = registry().schema(op.attributes).accepts;
  return accepts == nullptr || accepts(op, slot, operand) ? std::optional(operand) : std::nullopt;
}

/// Key or value heads that the file repeats, as the kernels' GQA.
std::optional<Operand> grouped_heads(const Op& attention, size_t slot) {
  Layout layout = trace(attention.inputs[slot]);
  Layout::Axis& heads = layout.axes[1];
  if (heads.empty() || heads.back().stride != 0) return std::nullopt;
  heads.pop_back();
  Type type = attention.inputs[slot]->type();
  type.shape[1] = heads.empty() ? 1 : heads[0].size;
  return if_accepted(attention, slot, type, layout);
}

/// The value as `op` would read it in place, if it can.
std::optional<Operand> in_place(const Op& op, size_t slot, const Layout& layout) {
  if (op.as<Attention>() != nullptr && (slot == 1 || slot == 2)) {
    // The kernels have one grouping for both.
    const std::optional<Operand> keys = grouped_heads(op, 1);
    const std::optional<Operand> values = grouped_heads(op, 2);
    if (keys && values && keys->dim(1) == values->dim(1)) return slot == 1 ? keys : values;
  }
  return if_accepted(op, slot, *op.inputs[slot], layout);
}

/// Whether a step could write the value straight to where it is wanted.
bool can_lie_anywhere(const Layout& layout) {
  const Value* base = layout.base;
  const bool is_progress = base->from<Loop>() != nullptr && base == base->op->outputs[0];
  return layout.is_whole() && !base->is_constant && !is_progress &&
         base->from<Input>() == nullptr && base->from<Enter>() == nullptr;
}

/// Whether the map only looks up or broadcasts what it reads, as one over the taps of windows or
/// over all pairs of rows does. Its result can then be any number of times as large as its inputs.
bool can_expand(const Op& op) {
  const auto* map = op.as<Map>();
  return map != nullptr && !op.inputs.empty() &&
         std::ranges::all_of(map->formula.terms, [&](const Token& term) {
           return term.fn != Fn::kInput || trace(op.inputs[term.integer]).has_broadcast();
         });
}

/// The expanding maps that only a reduction reads. They need never be stored.
std::unordered_set<const Op*> reduced_maps(std::span<Value* const> outputs) {
  const std::vector<Op*> ops = ops_behind(outputs);
  std::unordered_map<const Value*, int> uses;
  for (const Value* output : outputs) ++uses[output];
  for (const Op* op : ops) {
    for (const Value* input : op->inputs) ++uses[input];
  }
  std::unordered_set<const Op*> maps;
  for (const Op* op : ops) {
    const auto* reduce = op->as<Reduce>();
    if (reduce == nullptr || reduce->kind == Folding::kMoments) continue;
    if (const Value* x = op->inputs[0]; uses[x] == 1 && can_expand(*x->op)) maps.insert(x->op);
  }
  return maps;
}

class ProgramWriter {
 public:
  explicit ProgramWriter(ConstantPool* pool) : pool_(pool) {}

  Program write(std::span<Value* const> outputs) {
    std::vector<int> copied;
    for (int port = 0; port < std::ssize(outputs); ++port) {
      program_.outputs.push_back(*outputs[port]);
      const Layout layout = trace(outputs[port]);
      if (!can_lie_anywhere(layout) || !ports_.emplace(layout.base, port).second)
        copied.push_back(port);
    }
    regions_ = ops_by_region(outputs);
    for (const Op* op : regions_[0]) {
      if (const auto* weight = op->as<Weight>())
        largest_weight_ = std::max(largest_weight_, weight->constant->bytes());
    }
    reduced_maps_ = reduced_maps(outputs);
    std::vector<const Op*> stored = regions_[0];
    std::erase_if(stored, [&](const Op* op) { return reduced_maps_.contains(op); });
    concatenations_ = Concatenations(outputs, stored);
    write_ops(0);
    // A base that is itself a view is copied only on demand, and no op may have asked for it.
    for (Value* output : outputs) {
      if (Value* base = trace(output).base; ports_.contains(base)) dense_buffer(base);
    }
    for (const int port : copied) {
      if (product(outputs[port]->shape) != 0) copy(outputs[port], port);
    }
    if (pool_ != nullptr) program_.on_cpu = with_int16_weights(program_, integer_steps_, *pool_);
    return std::move(program_);
  }

 private:
  int add_buffer(Buffer buffer) {
    program_.buffers.push_back(std::move(buffer));
    return static_cast<int>(program_.buffers.size()) - 1;
  }

  int result_buffer(const Type& type, int port) {
    return add_buffer({port < 0 ? Buffer::Kind::kTemporary : Buffer::Kind::kOutput, type, port});
  }

  int port_of(const Value* value) const {
    const auto found = ports_.find(value);
    return found == ports_.end() ? -1 : found->second;
  }

  /// A part of a concatenation's buffer, which its first writer adds.
  Operand part_of(const Type& type, const Layout& layout) {
    const int buffer = result_of(layout.base).buffer;
    rewritten_.insert(buffer);
    return {type, buffer, layout.offset, layout.strides()};
  }

  Operand result_of(Value* value) {
    if (ranges_.contains(value)) return ranges_.at(value);
    if (const Layout layout = concatenations_.layout_of(value); layout.base != value)
      return part_of(*value, layout);
    if (!buffers_.contains(value)) buffers_[value] = result_buffer(*value, port_of(value));
    return Operand::dense(*value, buffers_[value]);
  }

  /// Kernels only widen a range. A region's ranges share a buffer, so that one step clears them.
  void clear_ranges(std::vector<const Op*> ops) {
    std::erase_if(ops, [](const Op* op) { return !finds_range(op->attributes); });
    if (ops.empty()) return;
    const Size elements = product(ops[0]->outputs.back()->shape);
    const Type all{DType::kFloat32, {elements * std::ssize(ops)}};
    const int buffer = result_buffer(all, -1);
    std::vector<Value*> none;
    program_.steps.push_back({Map{all.shape, to_formula(literal(0, all.dtype), none)},
                              {},
                              {Operand::dense(all, buffer)},
                              ops[0]->nodes});
    for (int64_t index = 0; const Op* op : ops) {
      const Value* range = op->outputs.back();
      (ranges_[range] = Operand::dense(*range, buffer)).offset = elements * index++;
    }
  }

  void write_ops(int region) {
    clear_ranges(regions_[region]);
    for (const Op* op : regions_[region]) write_op(*op);
  }

  void write_op(const Op& op) {
    const Value* first = op.outputs[0];
    if (const auto* input = op.as<Input>()) {
      buffers_[first] = add_buffer({Buffer::Kind::kInput, first->type(), input->port});
    } else if (const auto* weight = op.as<Weight>()) {
      buffers_[first] = add_buffer({Buffer::Kind::kConstant, first->type(), -1, weight->constant});
    } else if (op.as<If>() != nullptr) {
      write_if(op);
    } else if (op.as<Loop>() != nullptr) {
      write_loop(op);
    } else if (op.as<Enter>() != nullptr) {
      if (!buffers_.contains(first)) buffers_[first] = whole(op.inputs[0]).buffer;
    } else if (const Concatenations::Dissolved* dissolved = concatenations_.dissolved(op)) {
      if (dissolved->rest) write_rest(*dissolved->rest, dissolved->rest_layout, op.nodes);
    } else if (op.as<View>() == nullptr && !reduced_maps_.contains(&op)) {
      write_step(op);
    }
  }

  void write_step(const Op& op) {
    Step step{op.attributes, {}, {}, op.nodes};
    const Op* reader = &op;
    if (op.as<Reduce>() != nullptr && reduced_maps_.contains(op.inputs[0]->op)) {
      reader = op.inputs[0]->op;
      std::get<Reduce>(step.attributes).source = *reader->as<Map>();
      std::set<int> nodes(op.nodes.begin(), op.nodes.end());
      nodes.insert(reader->nodes.begin(), reader->nodes.end());
      step.nodes.assign(nodes.begin(), nodes.end());
    }
    for (size_t slot = 0; slot < reader->inputs.size(); ++slot)
      step.inputs.push_back(operand(*reader, slot));
    for (Value* output : op.outputs) step.outputs.push_back(result_of(output));
    const size_t number = program_.steps.size();
    add_step(std::move(step));
    if (program_.steps.size() > number && multiplies_small_integers(op))
      integer_steps_.push_back(number);
  }

  void write_rest(const Op& map, const Layout& layout, const std::vector<int>& nodes) {
    const Type type{map.as<Map>()->formula.dtype(), map.as<Map>()->shape};
    Step step{map.attributes, {}, {part_of(type, layout)}, nodes};
    for (size_t slot = 0; slot < map.inputs.size(); ++slot)
      step.inputs.push_back(operand(map, slot));
    add_step(std::move(step));
  }

  /// `finish` adds the region's last steps. The copies that a region makes are forgotten after it,
  /// since it may not have run.
  void write_region(int region, const std::function<void()>& finish) {
    const size_t earlier = copies_.size();
    ++depth_;
    write_ops(region);
    finish();
    --depth_;
    for (; copies_.size() > earlier; copies_.pop_back()) buffers_.erase(copies_.back());
  }

  void add_control(const Step& step, Control::Kind kind) {
    std::get<Control>(program_.steps.emplace_back(step).attributes).kind = kind;
    for (const Operand& output : step.outputs) rewritten_.insert(output.buffer);
  }

  void write_if(const Op& op) {
    Step step{Control{}, {whole(op.inputs[0])}, {}, op.nodes};
    for (Value* output : op.outputs) step.outputs.push_back(result_of(output));
    const size_t count = op.outputs.size();
    const auto write_branch = [&](int region, std::span<Value* const> results) {
      std::vector<size_t> copied;
      for (size_t index = 0; index < count; ++index) {
        const Layout layout = trace(results[index]);
        const bool is_direct = can_lie_anywhere(layout) && layout.base->from<View>() == nullptr &&
                               buffers_.emplace(layout.base, step.outputs[index].buffer).second;
        if (!is_direct) copied.push_back(index);
      }
      write_region(region, [&] {
        for (const size_t index : copied) copy_into(step.outputs[index].buffer, results[index]);
      });
    };
    add_control(step, Control::Kind::kIf);
    write_branch(op.as<If>()->then_region, std::span(op.inputs).subspan(1, count));
    add_control(step, Control::Kind::kElse);
    write_branch(op.as<If>()->else_region, std::span(op.inputs).last(count));
    add_control(step, Control::Kind::kEndIf);
  }

  void write_loop(const Op& op) {
    const Loop& loop = *op.as<Loop>();
    const Type progress{DType::kInt64, {2}};
    Step step{Control{{}, loop.states, loop.has_condition}, {whole(op.inputs[1])}, {}, op.nodes};
    buffers_[op.inputs[0]] = buffers_[op.outputs[0]] = result_buffer(progress, -1);
    for (Value* output : op.outputs) step.outputs.push_back(result_of(output));
    std::set<int> states;
    for (Value* state : std::span(op.inputs).subspan(2, loop.states)) {
      states.insert(buffers_[state] = step.outputs[step.inputs.size()].buffer);
      step.inputs.push_back(whole(state->op->inputs[0]));
    }
    for (const Op* inner : regions_[loop.region]) {
      if (inner->as<Enter>() != nullptr) write_op(*inner);  // so that it is copied only once
    }
    add_control(step, Control::Kind::kLoop);
    step.inputs.resize(1);
    write_region(loop.region, [&] {
      for (Value* next : std::span(op.inputs).subspan(2 + loop.states)) {
        // All move at once, so none may be read from where another goes.
        Operand from = whole(next);
        if (states.contains(from.buffer) && from.buffer != step.outputs[step.inputs.size()].buffer)
          from.buffer = copy(next, -1);
        step.inputs.push_back(from);
      }
    });
    add_control(step, Control::Kind::kEndLoop);
  }

  /// The value as all of a buffer.
  Operand whole(Value* value) {
    const Layout layout = concatenations_.layout_of(value);
    return Operand::dense(*value, dense_buffer(layout.is_whole() ? layout.base : value));
  }

  Operand operand(const Op& op, size_t slot) {
    Value* value = op.inputs[slot];
    if (ranges_.contains(value)) return ranges_.at(value);
    const Layout layout = concatenations_.layout_of(value);
    std::optional<Operand> result = in_place(op, slot, layout);
    if (!result) return Operand::dense(*value, dense_buffer(value));
    result->buffer = dense_buffer(layout.base);
    return *result;
  }

  int dense_buffer(Value* value) {
    if (const auto found = buffers_.find(value); found != buffers_.end()) return found->second;
    const int buffer = copy(value, depth_ == 0 ? port_of(value) : -1);
    copies_.push_back(value);
    return buffers_[value] = buffer;
  }

  int copy(Value* value, int port) { return copy_into(result_buffer(*value, port), value); }

  int copy_into(int buffer, Value* value) {
    const Layout layout = concatenations_.layout_of(value);
    Operand from{Type{value->dtype, {}}, dense_buffer(layout.base), layout.offset, {}};
    for (const Layout::Run& run : layout.runs(0, layout.axes.size())) {
      from.shape.push_back(run.size);
      from.strides.push_back(run.stride);
    }
    add_step({Map{from.shape, Formula::of_input(value->dtype)},
              {from},
              {Operand::dense(from, buffer)},
              value->op->nodes});
    return buffer;
  }

  bool is_foldable(Step& step) const {
    if (pool_ == nullptr || step.outputs.size() != 1) return false;
    if (std::holds_alternative<Custom>(step.attributes) ||
        std::holds_alternative<Unpack>(step.attributes))
      return false;
    if (rewritten_.contains(step.outputs[0].buffer)) return false;
    // Only a request can report an overflow.
    const auto* map = std::get_if<Map>(&step.attributes);
    const Formula* formula = map != nullptr ? &map->formula : epilogue_of(step.attributes);
    if (formula != nullptr && formula->checks_range()) return false;
    const Buffer& result = program_.buffers[step.outputs[0].buffer];
    bool constant = result.kind == Buffer::Kind::kTemporary && is_static(result.type.shape);
    for_each_size(step.attributes, [&](const Size& size) { constant &= size.is_constant(); });
    int64_t source_bytes = 0;
    for (const Operand& input : step.inputs) {
      const Buffer& source = program_.buffers[input.buffer];
      constant &= source.constant && input.offset.is_constant() && is_static(input.shape) &&
                  is_static(input.strides);
      source_bytes += source.bytes().hint();
    }
    // A large result may not outgrow its sources much. The scales of packed weights may, since they
    // are repeated until they take an eighth of the codes' room.
    constexpr int64_t kFreeBytes = 16 << 20;
    return constant &&
           result.bytes().hint() <= kFreeBytes + 16 * source_bytes + largest_weight_ / 8;
  }

  void add_step(Step step) {
    constexpr int kMostCalls = 256;  // a recipe calls those of its sources, even shared ones again
    int calls = 1;
    for (const Operand& input : step.inputs) calls += calls_[input.buffer];
    if (calls > kMostCalls || !is_foldable(step)) {
      program_.steps.push_back(std::move(step));
      return;
    }
    std::string recipe = to_string(step.attributes);
    std::vector<ConstantPtr> sources;
    for (const Operand& input : step.inputs) {
      sources.push_back(program_.buffers[input.buffer].constant);
      recipe += text(" {}+{}{}{}", sources.back()->id, input.offset, input.shape, input.strides);
    }
    calls_[step.outputs[0].buffer] = calls;
    Buffer& result = program_.buffers[step.outputs[0].buffer];
    const Dims shape = hints(result.type.shape);
    result.kind = Buffer::Kind::kConstant;
    result.constant = pool_->of_recipe(recipe, result.type.dtype, shape, [step, sources, shape] {
      return compute_constant(step, sources, shape);
    });
  }

  ConstantPool* pool_;
  Program program_;
  std::unordered_map<const Value*, int> buffers_, ports_;
  std::unordered_map<const Value*, Operand> ranges_;
  std::unordered_map<int, int> calls_;  // for each folded buffer, the recipes that making it runs
  std::map<int, std::vector<const Op*>> regions_;
  std::unordered_set<const Op*> reduced_maps_;
  Concatenations concatenations_;
  int64_t largest_weight_ = 0;  // in bytes
  int depth_ = 0;               // of the regions around what is being written
  std::vector<const Value*> copies_;
  std::vector<size_t> integer_steps_;
  std::set<int> rewritten_;  // buffers that several steps write
};

}  // namespace

Operand Operand::dense(const Type& type, int buffer) {
  return {type, buffer, 0, Layout::of_dense(nullptr, type.shape).strides()};
}

std::optional<Size> Operand::merged_stride(int begin, int end) const {
  std::optional<Size> inner;
  Size span;
  for (int axis = end; axis-- > begin;) {
    if (shape[axis] == 1) continue;
    if (inner && strides[axis] != span) return std::nullopt;
    if (!inner) inner = strides[axis];
    span = strides[axis] * shape[axis];
  }
  return inner.value_or(0);
}

bool Operand::is_dense() const { return product(shape) == 1 || merged_stride(0, rank()) == 1; }

bool Operand::is_aligned_along(int axis, int64_t elements) const {
  const Size* along = &stride(axis);
  return is_contiguous_along(axis) && offset.is_multiple_of(elements) &&
         std::ranges::all_of(
             strides, [&](const Size& s) { return &s == along || s.is_multiple_of(elements); });
}

Program make_program(std::span<Value* const> outputs, ConstantPool* pool) {
  return ProgramWriter(pool).write(outputs);
}

bool needs_copy(const Op& op, size_t slot) { return needs_copy(op, slot, trace(op.inputs[slot])); }

bool needs_copy(const Op& op, size_t slot, const Layout& layout) {
  return !in_place(op, slot, layout);
}

}  // namespace reprise
