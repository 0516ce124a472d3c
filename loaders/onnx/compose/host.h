// Operators that the host runs, between two stages on the device.
#pragma once

#include <unordered_map>

#include "loaders/onnx/import.h"
#include "ops/ir/stages.h"

namespace reprise {

struct HostResult {
  DType dtype;
  Shape shape;
  int open_axes = 0;  // further axes, whose sizes the data decides
};

/// The results of `function`, which runs for each request, or once and now if the operands are
/// constants. It may be called from several threads, and may refer to the node.
std::vector<Value*> on_host(Import& in, const std::vector<Value*>& operands,
                            const std::vector<HostResult>& results, HostFunction function);
/// For a function of one tensor that keeps its shape.
Value* each_on_host(Import& in, Value* x, DType dtype,
                    std::function<Tensor(const Tensor&)> function);

/// Numbers the distinct strings, integers or floats that it is given. NaN equals NaN here.
class Vocabulary {
 public:
  static constexpr int64_t kUnknown = -1;

  /// A word's number is its last position in `words`.
  explicit Vocabulary(const Tensor& words);
  int64_t number_of(const Tensor& words, int64_t index) const;

 private:
  std::unordered_map<std::string, int64_t> numbers_;
};

/// Each element's number in the vocabulary of `words`, as int64.
Value* numbers_in(Import& in, Value* x, const Tensor& words);

}  // namespace reprise
