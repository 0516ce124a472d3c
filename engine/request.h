#pragma once

#include <array>
#include <span>

#include "loaders/onnx/forms.h"
#include "loaders/onnx/model.h"
#include "runtime/devices/device.h"

namespace reprise {

/// An input as a caller gives it.
struct InputView {
  const char* name;  // or null, to match by position
  DType dtype;
  bool on_device;
  std::span<const int64_t> shape;
  const void* data;
  Form::Kind kind = Form::Kind::kTensor;
  int item_count = 0;  // the views of a sequence's or map's tensors follow its own

  int64_t bytes() const { return element_count(shape) * size_of(dtype); }
  /// `device` is the one that it may be on.
  Tensor copy_to_host(const Device& device) const;
};

/// The inputs of one request, flattened as loaders/onnx/forms.h describes.
struct Request {
  std::vector<InputView> inputs;
  Forms forms;
  /// Equal for requests of equal forms and shapes.
  Dims key;
  /// The number of the request, and the seed of the nodes that have none of their own.
  std::array<uint64_t, 2> random_state{};

  /// Matches `given` to the model's inputs and checks them against the file. Reuses its memory.
  void assign(const OnnxModel& model, std::span<const InputView> given);
  /// The inputs' dimensions, and then what earlier stages have read back.
  Dims symbols(const Dims& data_sizes = {}) const;
  bool has_all_data() const;
  std::string describe() const;

 private:
  void match(const OnnxModel& model, std::span<const InputView> given);

  std::vector<const InputView*> matches_;  // for each form, or null
};

}  // namespace reprise
