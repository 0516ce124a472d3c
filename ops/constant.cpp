#include "ops/constant.h"

#include "runtime/text.h"

namespace reprise {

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
  ConstantPtr& constant = constants_[text("{}{} ", dtype, shape) + recipe];
  if (!constant) {
    constant = std::make_shared<const Constant>(
        Constant{std::ssize(constants_), dtype, shape, std::move(make)});
  }
  return constant;
}

}  // namespace reprise
