#include "toolkit/prepared_model.h"

#include <algorithm>

#include "toolkit/submission.h"

namespace reprise {
namespace {

constexpr Status kInvalid = Status::kInvalidArgument;

std::vector<void*> addresses_of(std::span<const Array> arrays) {
  std::vector<void*> addresses;
  for (const Array& array : arrays) addresses.push_back(array.data);
  return addresses;
}

void require_port(const Array& array, const Device& device, const std::string& name) {
  require(&array.device() == &device, kInvalid, "the model is on {}, but {} is on {}", device, name,
          array.device());
  array.require_dense(name);
  require(is_port(array), kInvalid, "{} must be aligned to {} bytes", name, kPortAlignment);
}

std::vector<Array> checked_inputs(Model& model, std::vector<Array> inputs) {
  const std::vector<Port>& ports = model.file().inputs;
  require(inputs.size() == ports.size(), kInvalid, "the model has {} inputs, but {} were given",
          ports.size(), inputs.size());
  for (size_t index = 0; index < inputs.size(); ++index)
    require_port(inputs[index], model.device(), text("the input '{}'", ports[index].name));
  return inputs;
}

Request request_for(const Model& model, std::span<const Array> inputs) {
  std::vector<InputView> views;
  for (const Array& input : inputs) {
    const bool is_open = input.storage->access == Storage::Access::kOpen;
    views.push_back({nullptr, input.dtype, true, input.shape, is_open ? input.data : nullptr});
  }
  Request request;
  request.assign(model.file(), views);
  return request;
}

/// Fails unless one graph serves whatever values the arrays hold.
std::shared_ptr<Variant> bindable_variant(Model& model, const Request& request) {
  std::shared_ptr<Variant> variant = model.variant_for(request);
  if (!variant->shape_inputs.empty()) {
    fail(Status::kUnsupported,
         "the values of the input '{}' decide a shape, so it cannot be an array",
         request.inputs[variant->shape_inputs.begin()->first].name);
  }
  require(!variant->end, Status::kUnsupported,
          "a size or a branch is decided by data on the device, so the model needs a runner");
  require(!model.file().draws_random_numbers, Status::kUnsupported,
          "the model draws random numbers, which only a runner can number");
  const Forms& outputs = variant->forms.outputs;
  require(std::ranges::count(outputs, Form::Kind::kTensor, &Form::kind) == std::ssize(outputs),
          Status::kUnsupported, "an output is no tensor, so it cannot be an array");
  return variant;
}

}  // namespace

bool is_port(const Array& array) {
  return array.is_dense() &&
         (array.count() == 0 || reinterpret_cast<uintptr_t>(array.data) % kPortAlignment == 0);
}

PreparedModel::State::State(std::shared_ptr<Model> model, const Request& request)
    : model(std::move(model)),
      executor(this->model->make_executor()),
      executable(*this->model, *executor, bindable_variant(*this->model, request),
                 request.symbols()) {
  executable.build_best();
}

PreparedModel::PreparedModel(const std::shared_ptr<Model>& model, std::span<const Array> inputs)
    : state_(std::make_shared<State>(model, request_for(*model, inputs))), lease_(state_) {}

void PreparedModel::require_fit(size_t output, const Array& array) const {
  const DType dtype = state_->executable.output_dtype(output);
  const Dims& shape = state_->executable.output_shapes[output];
  const std::string name = text("the output '{}'", state_->model->file().outputs[output].name);
  require(array.dtype == dtype && array.shape == shape, Status::kBadRequest,
          "{} is {} {}, but its array is {} {}", name, dtype, shape, array.dtype, array.shape);
  array.require_writable(name);
}

Array PreparedModel::allocate_output(size_t output, Pool& pool, Stream* stream) const {
  return Array::allocate(pool, state_->executable.output_dtype(output),
                         state_->executable.output_shapes[output], stream);
}

void PreparedModel::enqueue(std::span<const Array> inputs, std::span<const Array> outputs,
                            Stream* stream) {
  Submission work(stream, device());
  Stream& queue = work.stream();
  require(&queue.device == &device(), kInvalid, "the work is for cpu, but the stream is on {}",
          queue.device);
  for (const Array& input : inputs) work.use(input);
  for (const Array& output : outputs) work.use(output);
  lease_.lead(queue);  // the runs share an arena
  lease_.use_on(queue);
  const Io io{Ports{addresses_of(inputs), addresses_of(outputs)}};
  if (queue.is_capturing()) return state_->executable.capture(io.ports, queue);

  state_->executable.launch(io, queue.native(),
                            device().is_cpu() ? Wait::kAtOnce : Wait::kOnStream);
  ++state_->model->replays;
  work.finish();
  if (stream == nullptr || device().is_cpu()) check();
}

BoundModel::BoundModel(const std::shared_ptr<Model>& model, std::vector<Array> inputs,
                       std::span<const std::optional<Array>> outputs)
    : inputs_(checked_inputs(*model, std::move(inputs))), prepared_(model, inputs_) {
  const std::vector<Port>& ports = model->file().outputs;
  require(outputs.empty() || outputs.size() == ports.size(), kInvalid,
          "the model has {} outputs, but {} were given", ports.size(), outputs.size());
  for (size_t index = 0; index < ports.size(); ++index) {
    const bool is_given = index < outputs.size() && outputs[index];
    const Array output = is_given
                             ? *outputs[index]
                             : prepared_.allocate_output(index, *model->residency().pool, nullptr);
    const std::string name = text("the output '{}'", ports[index].name);
    require_port(output, prepared_.device(), name);
    prepared_.require_fit(index, output);
    for (const std::vector<Array>* side : {&inputs_, &outputs_}) {
      for (const Array& other : *side)
        require(!output.overlaps(other), Status::kBadRequest, "{} overlaps another array", name);
    }
    outputs_.push_back(output);
  }
}

}  // namespace reprise
