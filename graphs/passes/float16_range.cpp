#include "graphs/passes/float16_range.h"

#include <atomic>

#include "ops/ir/program.h"
#include "ops/primitives/map/lanes.h"
#include "runtime/support/threads.h"

namespace reprise {
namespace {

/// The tensor of the file that `x` is, or the recipe that it folds to; or null.
ConstantPtr as_constant(Builder& b, Value* x) {
  if (!x->is_constant) return nullptr;
  Value* copy = b.add(Map{x->shape, Formula::of_input(x->dtype)}, {x})[0];
  const Program program = make_program({&copy, 1}, &b.graph.constants);
  if (program.steps.size() != 1) return nullptr;
  return program.buffers[program.steps[0].inputs[0].buffer].constant;
}

bool fits_float16(const Tensor& tensor) {
  constexpr int64_t kGrainElements = 1 << 18;
  std::atomic<bool> fits = true;
  parallel_for(tensor.count(), kGrainElements, [&](int64_t begin, int64_t end) {
    const float* numbers = tensor.data_as<float>();
    if (has_overflow(DType::kFloat16, {numbers + begin, numbers + end})) fits = false;
  });
  return fits;
}

}  // namespace

std::optional<bool> Float16Range::holds(Builder& b, Value* x) {
  const ConstantPtr constant = as_constant(b, x);
  if (constant == nullptr) return std::nullopt;
  const std::scoped_lock lock(mutex_);
  if (!held_.contains(constant->id)) held_.emplace(constant->id, fits_float16(constant->make()));
  return held_.at(constant->id);
}

bool Float16Range::has_overflowed(int node) const {
  const std::scoped_lock lock(mutex_);
  return overflowed_.contains(node);
}

bool Float16Range::add_overflowed(const std::set<int>& nodes) {
  const std::scoped_lock lock(mutex_);
  const size_t known = overflowed_.size();
  overflowed_.insert(nodes.begin(), nodes.end());
  return overflowed_.size() > known;
}

}  // namespace reprise
