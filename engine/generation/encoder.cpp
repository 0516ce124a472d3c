#include "engine/generation/encoder.h"

#include <algorithm>

namespace reprise {
namespace {

constexpr const char* kMask = "attention_mask";

Tensor ones(DType dtype, const Dims& shape) {
  return Tensor::from_integers(dtype, shape, Dims(element_count(shape), 1));
}

bool is_cache(const Port& output) { return cache_name(output.name).has_value(); }

/// Null if it is not given. As in any request, an input with no name goes by its position.
const InputView* find_input(const std::vector<Port>& ports, std::span<const InputView> inputs,
                            std::string_view name) {
  for (size_t index = 0; index < std::min(inputs.size(), ports.size()); ++index) {
    const char* given = inputs[index].name;
    if ((given != nullptr ? given : ports[index].name) == name) return &inputs[index];
  }
  return nullptr;
}

/// That of the ids, or else the sizes that the other inputs have under the names of its axes.
std::optional<Dims> shape_of_mask(const Port& mask, const std::vector<Port>& ports,
                                  std::span<const InputView> inputs) {
  if (const InputView* ids = find_input(ports, inputs, "input_ids"))
    return Dims(ids->shape.begin(), ids->shape.end());
  std::optional<Dims> shape = mask.dims;
  if (!shape) return std::nullopt;
  for (const Port& port : ports) {
    const InputView* given = find_input(ports, inputs, port.name);
    if (given == nullptr || given->shape.size() != port.dim_names.size()) continue;
    for (size_t axis = 0; axis < shape->size(); ++axis) {
      const auto same = std::ranges::find(port.dim_names, mask.dim_names[axis]);
      if (same != port.dim_names.end() && !same->empty())
        (*shape)[axis] = given->shape[same - port.dim_names.begin()];
    }
  }
  return std::ranges::any_of(*shape, [](int64_t size) { return size < 0; }) ? std::nullopt : shape;
}

}  // namespace

DeviceTensor Encoder::kept(const InputView& view) {
  Residency& residency = runner_.model().residency();
  const Dims shape(view.shape.begin(), view.shape.end());
  DeviceTensor copy{residency.pool->allocate(std::max<int64_t>(view.bytes(), 1)), view.dtype,
                    shape};
  residency.device.copy(copy.data.get(), view.data, view.bytes());
  return copy;
}

Encoded Encoder::run(std::span<const InputView> inputs) {
  const OnnxModel& file = runner_.model().file();
  std::vector<InputView> all(inputs.begin(), inputs.end());
  const auto mask_port = std::ranges::find(file.inputs, kMask, &Port::name);
  const InputView* mask = find_input(file.inputs, inputs, kMask);
  Tensor full_mask;
  if (mask == nullptr && mask_port != file.inputs.end()) {
    if (const std::optional<Dims> shape = shape_of_mask(*mask_port, file.inputs, inputs)) {
      full_mask = ones(mask_port->dtype.value_or(DType::kInt64), *shape);
      all.push_back({kMask, full_mask.dtype(), false, full_mask.shape(), full_mask.data()});
    }
  }

  const std::scoped_lock lock(mutex_);
  std::vector<OutputView> outputs(file.outputs.size(), {true, nullptr, 0});
  const Executable& executable = runner_.submit(all, outputs, nullptr, true);
  runner_.wait();
  const auto result = [&](size_t port) -> InputView {
    return {nullptr, executable.output_dtype(port), true, executable.output_shapes.at(port),
            outputs[port].data};
  };
  const size_t states = std::ranges::find_if_not(file.outputs, is_cache) - file.outputs.begin();
  require(states < file.outputs.size(), Status::kUnsupported, "it gives no hidden states");
  const Dims& shape = executable.output_shapes.at(states);
  require(shape.size() == 3 && shape[0] == 1 && shape[1] > 0, Status::kBadRequest,
          "its inputs must be a batch of one and not empty, but the result has the shape {}",
          shape);

  const Device& device = runner_.model().device();
  Encoded encoded{result(states).copy_to_host(device), ones(DType::kInt64, {1, shape[1]})};
  for (size_t port = 0; port < outputs.size(); ++port) {
    if (const std::optional<std::string> name = cache_name(file.outputs[port].name))
      encoded.caches[*name] = kept(result(port));
  }
  if (const InputView* ids = find_input(file.inputs, inputs, "input_ids")) {
    const Tensor given = ids->copy_to_host(device);
    for (int64_t index = 0; index < given.count(); ++index)
      encoded.tokens.push_back(static_cast<int32_t>(given.integer_at(index)));
  }
  // A speech encoder's mask is for its frames, which are not the positions of its result.
  if (mask != nullptr && std::ranges::equal(mask->shape, encoded.mask.shape())) {
    const Tensor given = mask->copy_to_host(device);
    for (int64_t index = 0; index < given.count(); ++index)
      encoded.mask.data_as<int64_t>()[index] = given.integer_at(index);
  }
  return encoded;
}

}  // namespace reprise
