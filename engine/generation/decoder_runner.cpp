#include "engine/generation/decoder_runner.h"

#include <algorithm>
#include <numeric>

namespace reprise {
namespace {

Tensor converted(const Tensor& tensor, DType dtype) {
  if (tensor.dtype() == dtype) return tensor;
  std::vector<double> values(tensor.count());
  for (int64_t index = 0; index < tensor.count(); ++index) values[index] = tensor.double_at(index);
  return Tensor::from_doubles(dtype, tensor.shape(), values);
}

}  // namespace

OutputView CacheTensor::spare_for(Residency& residency, DType dtype, const Dims& shape) {
  const int64_t bytes = element_count(shape) * size_of(dtype);
  if (bytes > spare_.bytes) {
    // A tensor that has been written before is growing.
    const int64_t room = std::max<int64_t>(spare_.bytes < 0 ? bytes : bytes + bytes / 2, 1);
    spare_.data = residency.pool->allocate(room);
    spare_.bytes = room;
    ++residency.allocations;
  }
  spare_.dtype = dtype;
  spare_.shape = shape;
  return {true, spare_.data.get(), static_cast<size_t>(spare_.bytes)};
}

void CacheTensor::flip() {
  std::swap(current_, spare_);
  has_value_ = true;
}

CacheTensor CacheTensor::copy(Residency& residency) const {
  CacheTensor made;
  if (!has_value_) return made;
  const OutputView place = made.spare_for(residency, current_.dtype, current_.shape);
  residency.device.copy(place.data, current_.data.get(),
                        element_count(current_.shape) * size_of(current_.dtype));
  made.flip();
  return made;
}

std::map<int, Tensor> host_inputs(const OnnxModel& file, const DecoderPorts& ports,
                                  std::span<const int32_t> tokens, int64_t past,
                                  const Encoded* encoded, const CacheTensors& caches) {
  const std::vector<Port>& declared = file.inputs;
  std::map<int, Tensor> inputs;
  const auto dtype_of = [&](int port) { return declared[port].dtype.value_or(DType::kInt64); };
  const auto give = [&](std::optional<int> port, const Dims& shape, const Dims& values) {
    if (!port) return;
    const Dims full = with_declared_rank(shape, declared[*port]);
    Dims repeated(element_count(full));
    for (size_t at = 0; at < repeated.size(); ++at) repeated[at] = values[at % values.size()];
    inputs[*port] = Tensor::from_integers(dtype_of(*port), full, repeated);
  };

  const int64_t count = std::ssize(tokens);
  Dims positions(count);
  std::iota(positions.begin(), positions.end(), past);
  give(ports.tokens, {1, count}, {tokens.begin(), tokens.end()});
  give(ports.mask, {1, past + count}, Dims(past + count, 1));
  give(ports.positions, {1, count}, positions);
  give(ports.cache_positions, {count}, positions);
  give(ports.token_types, {1, count}, Dims(count, 0));
  give(ports.use_cache_branch, {1}, {past > 0 ? 1 : 0});
  if (encoded != nullptr) {
    for (const auto& [port, tensor] : {std::pair(ports.encoder_states, encoded->states),
                                       std::pair(ports.encoder_mask, encoded->mask)}) {
      if (port) inputs[*port] = converted(tensor, dtype_of(*port));
    }
  }
  for (const CachePorts& cache : ports.caches) {
    const auto held = caches.find(cache.name);
    if (!cache.past || cache.is_from_encoder || (held != caches.end() && held->second.has_value()))
      continue;
    const Tensor& empty = inputs[*cache.past] = Tensor(cache.dtype, cache.empty_shape);
    std::fill_n(empty.data(), empty.bytes(), std::byte{0});
  }
  return inputs;
}

std::vector<float> DecoderRunner::last_logits(DType dtype, const Dims& shape, const void* data) {
  const int64_t count = element_count(shape);
  require(count > 0 && !shape.empty() && shape.back() == ports_.vocabulary, Status::kInvalidModel,
          "the logits have the shape {}, but the vocabulary has {} tokens", shape,
          ports_.vocabulary);
  std::vector<float> logits(ports_.vocabulary);
  const int64_t skipped = (count - ports_.vocabulary) * size_of(dtype);
  read_logits(runner_.model().device(), dtype, static_cast<const std::byte*>(data) + skipped,
              logits);
  return logits;
}

std::vector<float> DecoderRunner::run(std::span<const int32_t> tokens, int64_t past,
                                      const Encoded* encoded, CacheTensors& caches) {
  const OnnxModel& file = runner_.model().file();
  std::vector<InputView> inputs(file.inputs.size());
  const std::map<int, Tensor> on_host = host_inputs(file, ports_, tokens, past, encoded, caches);
  for (const auto& [port, tensor] : on_host)
    inputs[port] = {nullptr, tensor.dtype(), false, tensor.shape(), tensor.data()};
  for (const CachePorts& cache : ports_.caches) {
    if (!cache.past) continue;
    if (cache.is_from_encoder) {
      inputs[*cache.past] = encoded->caches.at(cache.name).view();
    } else if (caches[cache.name].has_value()) {
      inputs[*cache.past] = caches[cache.name].view();
    }
  }

  std::vector<OutputView> outputs(file.outputs.size(), {true, nullptr, 0});
  std::vector<CacheTensor*> written;
  const Executable& shapes = runner_.describe(inputs);
  for (const CachePorts& cache : ports_.caches) {
    CacheTensor& tensor = caches[cache.name];
    if (!cache.present || (cache.is_cross && tensor.has_value())) continue;
    outputs[*cache.present] =
        tensor.spare_for(runner_.model().residency(), shapes.output_dtype(*cache.present),
                         shapes.output_shapes[*cache.present]);
    written.push_back(&tensor);
  }
  const Executable& executable = runner_.submit(inputs, outputs, nullptr, true);
  runner_.wait();
  for (CacheTensor* tensor : written) tensor->flip();
  return last_logits(executable.output_dtype(ports_.logits),
                     executable.output_shapes[ports_.logits], outputs[ports_.logits].data);
}

}  // namespace reprise
