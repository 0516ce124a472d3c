#include "cli/request.h"

#include <algorithm>
#include <cstring>
#include <random>

#include "cli/timing.h"

namespace reprise::cli {
namespace {

Tensor default_values(DType dtype, const Dims& shape, std::mt19937& generator) {
  if (dtype == DType::kString)
    return Tensor::from_strings(shape, std::vector<std::string>(element_count(shape), "a"));
  // A large input repeats one block, whose prime length lines up with no row.
  constexpr int64_t kBlock = 65521;
  Tensor tensor(dtype, shape);
  std::vector<double> values(std::min(tensor.count(), kBlock), 1.0);
  std::normal_distribution<double> normal;
  if (is_float(dtype)) std::ranges::generate(values, [&] { return normal(generator); });
  const Tensor block = Tensor::from_doubles(dtype, {std::ssize(values)}, values);
  for (int64_t done = 0; done < tensor.bytes(); done += block.bytes()) {
    std::memcpy(tensor.data() + done, block.data(), std::min(block.bytes(), tensor.bytes() - done));
  }
  return tensor;
}

}  // namespace

std::vector<Tensor> with_default_values(std::vector<Tensor> inputs) {
  std::mt19937 generator;
  for (Tensor& input : inputs) {
    if (input.data() == nullptr) input = default_values(input.dtype(), input.shape(), generator);
  }
  return inputs;
}

Request::Request(const Model& model, const std::vector<Tensor>& inputs, rp_memory memory)
    : model_(model.get()),
      memory_(memory),
      sources_(inputs),
      inputs_(views_of(sources_)),
      outputs_(model.outputs().size(), {.memory = memory}) {
  for (rp_tensor& input : inputs_) {
    void* buffer = allocate(input.bytes);
    check(rp_memory_copy(model_, buffer, memory, input.data, RP_MEMORY_HOST, input.bytes));
    input.data = buffer;
    input.memory = memory;
  }
}

double Request::run_first(const Runner& runner) {
  const Clock::time_point start = Clock::now();
  run(runner);
  const Microseconds elapsed = Clock::now() - start;
  borrows_ = sizes_depend_on_values(runner);
  for (rp_tensor& output : outputs_) output.data = borrows_ ? nullptr : allocate(output.bytes);
  return elapsed.count();
}

// Such sizes may also depend on random numbers, and then differ from one run to the next.
bool Request::sizes_depend_on_values(const Runner& runner) const {
  std::vector<rp_tensor> inputs = inputs_;
  std::vector<rp_tensor> outputs = outputs_;
  for (rp_tensor& input : inputs) input.data = nullptr;
  return rp_runner_output_shapes(runner.get(), inputs.data(), inputs.size(), outputs.data(),
                                 outputs.size()) != RP_OK;
}

void Request::run(const Runner& runner) {
  for (rp_tensor& output : outputs_) output.data = borrows_ ? nullptr : output.data;
  check(rp_runner_run(runner.get(), inputs_.data(), inputs_.size(), outputs_.data(),
                      outputs_.size()));
}

void Request::prepare(const Runner& runner) const {
  check(rp_runner_prepare(runner.get(), inputs_.data(), inputs_.size()));
}

std::string Request::tune(const Runner& runner, size_t most_candidates) const {
  return text_from([&](char** json) {
    return rp_runner_tune(runner.get(), inputs_.data(), inputs_.size(), most_candidates, json);
  });
}

std::string Request::profile(const Runner& runner) const {
  return text_from([&](char** json) {
    return rp_runner_profile(runner.get(), inputs_.data(), inputs_.size(), json);
  });
}

void* Request::allocate(size_t bytes) {
  bytes = std::max<size_t>(bytes, 1);  // a null output would be borrowed
  if (memory_ == RP_MEMORY_HOST) {
    return buffers_.emplace_back(allocate_host(static_cast<int64_t>(bytes))).get();
  }
  void* data = nullptr;
  check(rp_memory_allocate(model_, bytes, &data));
  return buffers_.emplace_back(data, [model = model_](void* at) { rp_memory_free(model, at); })
      .get();
}

}  // namespace reprise::cli
