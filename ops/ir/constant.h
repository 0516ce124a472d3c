#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>

#include "runtime/tensors/tensor.h"

namespace reprise {

/// A tensor that no request changes: one from the file, or one computed from others. A computed one
/// is a recipe, so a packed weight takes host memory only while it is on its way to a device.
class Constant {
 public:
  Constant(DType dtype, Dims shape, std::function<Tensor()> make);

  int64_t bytes() const { return element_count(shape) * size_of(dtype); }
  /// What `derive` works out from it, such as a kernel's packed form. That is done once for each
  /// key, and kept as long as this is. Thread-safe.
  template <class T>
  std::shared_ptr<const T> derived(const std::string& key,
                                   const std::function<std::shared_ptr<T>()>& derive) const {
    const std::scoped_lock lock(mutex_);
    std::shared_ptr<const void>& known = derived_[key];
    if (!known) known = derive();
    return std::static_pointer_cast<const T>(known);
  }

  const int64_t id;  // never reused
  const DType dtype;
  const Dims shape;
  const std::function<Tensor()> make;

 private:
  mutable std::mutex mutex_;
  mutable std::unordered_map<std::string, std::shared_ptr<const void>> derived_;
};

using ConstantPtr = std::shared_ptr<const Constant>;

/// A model's constants. Variants that derive the same one get the same object, so a device holds it
/// once. A constant ends with the last program that reads it. Thread-safe.
class ConstantPool {
 public:
  /// Small tensors are told apart by value, and large ones by their storage.
  ConstantPtr of_tensor(const Tensor& tensor);
  /// `recipe` must spell out everything that the result of `make` depends on.
  ConstantPtr of_recipe(const std::string& recipe, DType dtype, const Dims& shape,
                        std::function<Tensor()> make);

 private:
  std::mutex mutex_;
  std::unordered_map<std::string, std::weak_ptr<const Constant>> constants_;
  size_t size_after_sweep_ = 0;
};

}  // namespace reprise
