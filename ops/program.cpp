#include "ops/program.h"

#include <algorithm>
#include <unordered_map>

#include "ops/cpu.h"
#include "ops/registry.h"
#include "ops/view/layout.h"
#include "runtime/text.h"

namespace reprise {
namespace {

std::optional<Operand> if_accepted(const Op& op, size_t slot, const Type& type,
                                   const Layout& layout) {
  if (!layout.is_strided()) return std::nullopt;
  const Operand operand{type, -1, layout.offset, layout.strides()};
  const auto accepts = registry().schema(op.attributes).accepts;
  return accepts == nullptr || accepts(op, slot, operand) ? std::optional(operand) : std::nullopt;
}

/// Key or value heads that the file repeats, as the kernels' grouped heads.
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

class ProgramWriter {
 public:
  explicit ProgramWriter(ConstantPool* pool) : pool_(pool) {}

  Program write(std::span<Value* const> outputs) {
    std::vector<int> copied;
    for (int port = 0; port < std::ssize(outputs); ++port) {
      program_.outputs.push_back(*outputs[port]);
      const Layout layout = trace(outputs[port]);
      const Value* base = layout.base;
      const bool computed = !base->is_constant && base->from<Input>() == nullptr;
      if (!computed || !layout.is_whole() || !ports_.emplace(base, port).second)
        copied.push_back(port);
    }
    for (const Op* op : ops_behind(outputs)) write_op(*op);
    // A base that is itself a view is copied only on demand, and no op may have asked for it.
    for (Value* output : outputs) {
      if (Value* base = trace(output).base; ports_.contains(base)) dense_buffer(base);
    }
    for (const int port : copied) {
      if (product(outputs[port]->shape) != 0) copy(outputs[port], port);
    }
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

  void write_op(const Op& op) {
    const Value* first = op.outputs[0];
    if (const auto* input = op.as<Input>()) {
      buffers_[first] = add_buffer({Buffer::Kind::kInput, first->type(), input->port});
    } else if (const auto* weight = op.as<Weight>()) {
      buffers_[first] = add_buffer({Buffer::Kind::kConstant, first->type(), -1, weight->constant});
    } else if (op.as<View>() == nullptr) {
      Step step{op.attributes, {}, {}, op.nodes};
      for (size_t slot = 0; slot < op.inputs.size(); ++slot)
        step.inputs.push_back(operand(op, slot));
      for (const Value* output : op.outputs) {
        buffers_[output] = result_buffer(*output, port_of(output));
        step.outputs.push_back(Operand::dense(*output, buffers_[output]));
      }
      add_step(std::move(step));
    }
  }

  Operand operand(const Op& op, size_t slot) {
    Value* value = op.inputs[slot];
    const Layout layout = trace(value);
    std::optional<Operand> result = in_place(op, slot, layout);
    if (!result) return Operand::dense(*value, dense_buffer(value));
    result->buffer = dense_buffer(layout.base);
    return *result;
  }

  int dense_buffer(Value* value) {
    if (const auto found = buffers_.find(value); found != buffers_.end()) return found->second;
    const int buffer = copy(value, port_of(value));
    return buffers_[value] = buffer;
  }

  int copy(Value* value, int port) {
    const Layout layout = trace(value);
    Operand from{{value->dtype, {}}, dense_buffer(layout.base), layout.offset, {}};
    for (const Layout::Run& run : layout.runs(0, layout.axes.size())) {
      from.shape.push_back(run.size);
      from.strides.push_back(run.stride);
    }
    const int buffer = result_buffer(*value, port);
    add_step({Map{from.shape, Formula::of_input(value->dtype)},
              {from},
              {Operand::dense(from, buffer)},
              value->op->nodes});
    return buffer;
  }

  bool is_foldable(Step& step) const {
    constexpr int64_t kFreeBytes = 16
                                   << 20;  // beyond this, a result may not outgrow its sources much
    if (pool_ == nullptr || step.outputs.size() != 1) return false;
    if (std::holds_alternative<Custom>(step.attributes) ||
        std::holds_alternative<Unpack>(step.attributes))
      return false;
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
    return constant && result.bytes().hint() <= kFreeBytes + 16 * source_bytes;
  }

  void add_step(Step step) {
    constexpr int kDeepestRecipe = 64;  // recipes call each other
    int depth = 1;
    for (const Operand& input : step.inputs) depth = std::max(depth, depths_[input.buffer] + 1);
    if (depth > kDeepestRecipe || !is_foldable(step)) {
      program_.steps.push_back(std::move(step));
      return;
    }
    std::string recipe = to_string(step.attributes);
    std::vector<ConstantPtr> sources;
    for (const Operand& input : step.inputs) {
      sources.push_back(program_.buffers[input.buffer].constant);
      recipe += text(" {}+{}{}{}", sources.back()->id, input.offset, input.shape, input.strides);
    }
    depths_[step.outputs[0].buffer] = depth;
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
  std::unordered_map<int, int> depths_;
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

bool needs_copy(const Op& op, size_t slot) { return !in_place(op, slot, trace(op.inputs[slot])); }

}  // namespace reprise
