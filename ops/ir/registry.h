#pragma once

#include <map>

#include "ops/ir/program.h"

namespace reprise {

struct CpuCall;
struct Candidate;
struct Problem;

/// The rules of a primitive, shared by all its kernels.
struct Schema {
  const char* name;
  /// Checks the operands and gives the results. Shapes that disagree fail with kBadRequest.
  std::vector<Type> (*infer)(const Attributes&, std::span<Value* const> inputs, Guards&);
  /// Whether kernels can read an input with these strides. Null means any.
  bool (*accepts)(const Op&, size_t slot, const Operand&) = nullptr;
  /// Whether kernels can store the result as this part of a larger buffer. Null means never.
  bool (*stores)(const Op&, const Operand&) = nullptr;
};

using CpuKernel = void (*)(const CpuCall&);
/// The ways to run a step on a GPU, best guess first.
using CudaKernel = std::vector<Candidate> (*)(const Problem&);

/// Schemas by primitive, and their kernels under the dispatch keys `cpu` and `cuda`.
class Registry {
 public:
  template <class Primitive>
  void define(Schema schema) {
    entries_[Attributes(Primitive{}).index()].schema = schema;
  }
  /// These fail if no schema has that name.
  void implement_cpu(std::string_view name, CpuKernel kernel) { named(name).cpu = kernel; }
  void implement_cuda(std::string_view name, CudaKernel kernel) { named(name).cuda = kernel; }

  const Schema& schema(const Attributes& op) const { return entries_.at(op.index()).schema; }
  CpuKernel cpu(const Attributes& op) const { return entries_.at(op.index()).cpu; }
  CudaKernel cuda(const Attributes& op) const { return entries_.at(op.index()).cuda; }

 private:
  struct Entry {
    Schema schema;
    CpuKernel cpu = nullptr;
    CudaKernel cuda = nullptr;
  };
  Entry& named(std::string_view name);

  std::map<size_t, Entry> entries_;
};

/// The built-in primitives.
const Registry& registry();

/// For schemas: whether `x` is dense, or has dense rows at one pitch, and each
/// starts where a whole vector may be stored.
bool is_aligned_block(const Operand& x);

/// For schemas: the results, and then any copy or range of the first.
std::vector<Type> with_last_result(std::vector<Type> results, const Attributes& attributes);

/// For schemas: checks that a formula suits the op's inputs and a result of `shape`.
void check_formula(const Formula& formula, std::span<Value* const> inputs, const Shape& shape,
                   Guards& guards);

}  // namespace reprise
