#pragma once

#include "engine/executable.h"
#include "runtime/devices/array.h"

namespace reprise {

/// A model made ready for inputs of certain shapes, with an arena of its own.
class PreparedModel {
 public:
  /// The inputs are in the model's order.
  PreparedModel(const std::shared_ptr<Model>& model, std::span<const Array> inputs);

  /// Fails unless `array` has the dtype and shape of that output.
  void require_fit(size_t output, const Array& array) const;
  Array allocate_output(size_t output, Pool& pool, Stream* stream) const;

  /// The arrays must be ports, and the outputs must overlap nothing. A null stream blocks.
  void enqueue(std::span<const Array> inputs, std::span<const Array> outputs, Stream* stream);
  /// Throws what a kernel has found wrong since the last check.
  void check() { state_->executable.wait(); }

  const std::shared_ptr<Model>& model() const { return state_->model; }
  Device& device() const { return state_->model->device(); }

 private:
  /// What work in flight needs. It is destroyed from the last member to the first.
  struct State {
    State(std::shared_ptr<Model> model, const Request& request);

    std::shared_ptr<Model> model;
    std::unique_ptr<Executor> executor;
    Executable executable;
  };

  std::shared_ptr<State> state_;
  Lease lease_;
};

/// Whether a model's kernels can use the array as it lies.
bool is_port(const Array& array);

/// A prepared model with its arrays.
class BoundModel {
 public:
  /// The outputs that are missing are allocated.
  BoundModel(const std::shared_ptr<Model>& model, std::vector<Array> inputs,
             std::span<const std::optional<Array>> outputs);

  void enqueue(Stream* stream) { prepared_.enqueue(inputs_, outputs_, stream); }
  PreparedModel& prepared() { return prepared_; }
  const std::vector<Array>& outputs() const { return outputs_; }

 private:
  std::vector<Array> inputs_, outputs_;
  PreparedModel prepared_;
};

}  // namespace reprise
