#include "ops/ir/constant.h"

#include <atomic>

#include "runtime/support/text.h"

namespace reprise {
namespace {

int64_t new_id() {
  static std::atomic<int64_t> next = 0;
  return next++;
}

}  // namespace

Constant::Constant(DType dtype, Dims shape, std::function<Tensor()> make)
    : id(new_id()), dtype(dtype), shape(std::move(shape)), make(std::move(make)) {}

ConstantPtr ConstantPool::of_tensor(const Tensor& tensor) {
  constexpr int64_t kSmallBytes = 1024;
  const std::string recipe =
      tensor.bytes() <= kSmallBytes
          ? "value " + std::string(tensor.data_as<char>(), tensor.data_as<char>() + tensor.bytes())
          : text("storage {}", reinterpret_cast<uintptr_t>(tensor.data()));
  return of_recipe(recipe, tensor.dtype(), tensor.shape(), [tensor] { return tensor; });
}

ConstantPtr ConstantPool::of_recipe(const std::string& recipe, DType dtype, const Dims& shape,
                                    std::function<Tensor()> make) {
  const std::scoped_lock lock(mutex_);
  if (constants_.size() > 2 * size_after_sweep_) {
    std::erase_if(constants_, [](const auto& entry) { return entry.second.expired(); });
    size_after_sweep_ = constants_.size();
  }
  std::weak_ptr<const Constant>& known = constants_[text("{}{} ", dtype, shape) + recipe];
  ConstantPtr constant = known.lock();
  if (!constant) {
    known = constant = std::make_shared<const Constant>(dtype, shape, std::move(make));
  }
  return constant;
}

}  // namespace reprise
