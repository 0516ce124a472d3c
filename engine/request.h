#pragma once

#include <span>

#include "loaders/onnx/model.h"

namespace reprise {

/// An input as a caller gives it.
struct InputView {
  const char* name;  // or null, to match by position
  DType dtype;
  bool on_device;
  std::span<const int64_t> shape;
  const void* data;

  int64_t bytes() const { return element_count(shape) * size_of(dtype); }
};

/// The inputs of one request, in the model's order.
struct Request {
  std::vector<InputView> inputs;
  /// Each input's rank and then its dimensions: equal for requests of equal shapes.
  Dims key;

  /// Matches `given` to the model's inputs and checks them against the file. Reuses its memory.
  void assign(const std::vector<Port>& ports, std::span<const InputView> given);
  /// The inputs' dimensions, and then what earlier stages have read back.
  Dims symbols(const Dims& readings = {}) const;
  bool has_all_data() const;
  std::string describe() const;
};

}  // namespace reprise
