#pragma once

#include "ops/ir/graph.h"

namespace reprise {

struct Layout;

struct Buffer {
  enum class Kind { kTemporary, kInput, kOutput, kConstant };
  Kind kind;
  Type type;
  int port = -1;  // of an input or output
  ConstantPtr constant;

  Size bytes() const { return product(type.shape) * size_of(type.dtype); }
  bool is_callers() const { return kind == Kind::kInput || kind == Kind::kOutput; }
};

/// A strided tensor inside a buffer. The offset and strides count elements, and an axis of size 1
/// has stride 0.
struct Operand : Type {
  int buffer = -1;
  Size offset;
  Shape strides;

  static Operand dense(const Type& type, int buffer);
  /// The one stride that walks the axes [begin, end) in order, if there is one; 0 for one element.
  std::optional<Size> merged_stride(int begin, int end) const;
  bool is_dense() const;
  /// Whether neighbours along `axis` are neighbours in memory.
  bool is_contiguous_along(int axis) const { return dim(axis) == 1 || stride(axis) == 1; }
  /// Whether every stretch along `axis` is contiguous, and starts on a multiple of `elements`.
  bool is_aligned_along(int axis, int64_t elements) const;
  const Size& stride(int axis) const { return strides.at(axis < 0 ? axis + rank() : axis); }
};

struct Step {
  Attributes attributes;
  std::vector<Operand> inputs, outputs;
  std::vector<int> nodes;
};

/// An op list with its views resolved and its constants folded: only what needs a kernel is left.
/// Its sizes are still symbolic.
struct Program {
  std::vector<Buffer> buffers;
  std::vector<Step> steps;
  std::vector<Type> outputs;
  /// The same steps as the CPU device runs them, if some read other constants there.
  std::shared_ptr<const Program> on_cpu;
};

/// Copies are added where a kernel cannot read a view in place, and where an output is not an op's
/// whole result. A reduction takes over a map that may be far larger than its inputs. The parts of
/// a concatenation are stored straight into it, where their kernels can do that. With a pool, steps
/// that read only constants become constants themselves.
Program make_program(std::span<Value* const> outputs, ConstantPool* pool);
/// Whether make_program would copy this input of `op`.
bool needs_copy(const Op& op, size_t slot);
/// The same, were the input to lie like this.
bool needs_copy(const Op& op, size_t slot, const Layout& layout);

}  // namespace reprise
