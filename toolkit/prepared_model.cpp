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

void require_port(const Array& array, const Processor& processor, const std::string& name) {
  require(&array.processor() == &processor, kInvalid, "the model is on {}, but {} is on {}",
          processor, name, array.processor());
  array.require_dense(name);
  require(is_port(array), kInvalid, "{} must be aligned to {} bytes", name, kPortAlignment);
}

std::vector<Array> checked_inputs(Model& model, std::vector<Array> inputs) {
  const std::vector<Port>& ports = model.file().inputs;
  require(inputs.size() == ports.size(), kInvalid, "the model has {} inputs, but {} were given",
          ports.size(), inputs.size());
  for (size_t index = 0; index < inputs.size(); ++index)
    require_port(inputs[index], model.device().pool->processor,
                 text("the input '{}'", ports[index].name));
  return inputs;
}

}  // namespace

bool is_port(const Array& array) {
  return array.is_dense() &&
         (array.count() == 0 || reinterpret_cast<uintptr_t>(array.data) % kPortAlignment == 0);
}

PreparedModel::PreparedModel(std::shared_ptr<Model> model, std::span<const Array> inputs)
    : state_(std::make_shared<State>(State{std::move(model)})), lease_(state_) {
  Model& own = *state_->model;
  std::vector<InputView> views;
  for (const Array& input : inputs) {
    const bool is_open = input.storage->access == Storage::Access::kOpen;
    views.push_back({nullptr, input.dtype, true, input.shape, is_open ? input.data : nullptr});
  }
  Request request;
  request.assign(own.file(), views);
  const std::shared_ptr<Variant> held = own.variant_for(request);
  Variant& variant = *held;
  if (!variant.steering.empty()) {
    fail(Status::kUnsupported,
         "the values of the input '{}' decide a shape, so it cannot be an array",
         request.inputs[variant.steering.begin()->first].name);
  }
  require(!variant.end, Status::kUnsupported,
          "a size or a branch is decided by data on the device, so the model needs a runner");
  require(!own.file().draws_random_numbers, Status::kUnsupported,
          "the model draws random numbers, which only a runner can number");
  require(std::ranges::count(variant.forms.outputs, Form::Kind::kTensor, &Form::kind) ==
              std::ssize(variant.forms.outputs),
          Status::kUnsupported, "an output is no tensor, so it cannot be an array");
  state_->plan = own.ready_plan(variant, request.symbols(), true).plan;
  state_->executor = own.device().make_executor();
  state_->replay = state_->executor->build(state_->plan, state_->plan->nodes.size());
  ++own.graph_builds;
}

Processor& PreparedModel::processor() const { return state_->model->device().pool->processor; }

void PreparedModel::require_fit(size_t output, const Array& array) const {
  const Type& type = state_->plan->program->outputs[output];
  const Dims shape = evaluate(type.shape, state_->plan->symbols);
  const std::string name = text("the output '{}'", state_->model->file().outputs[output].name);
  require(array.dtype == type.dtype && array.shape == shape, Status::kBadRequest,
          "{} is {} {}, but its array is {} {}", name, type.dtype, shape, array.dtype, array.shape);
  array.require_writable(name);
}

Array PreparedModel::allocate_output(size_t output, Pool& pool, Stream* stream) const {
  const Type& type = state_->plan->program->outputs[output];
  return Array::allocate(pool, type.dtype, evaluate(type.shape, state_->plan->symbols), stream);
}

void PreparedModel::enqueue(std::span<const Array> inputs, std::span<const Array> outputs,
                            Stream* stream) {
  Submission work(stream, processor());
  Stream& queue = work.stream();
  require(&queue.processor == &processor(), kInvalid,
          "the work is for cpu, but the stream is on {}", queue.processor);
  for (const Array& input : inputs) work.use(input);
  for (const Array& output : outputs) work.use(output);
  lease_.lead(queue);  // the runs share an arena
  lease_.use_on(queue);
  const Ports ports{addresses_of(inputs), addresses_of(outputs)};
  if (queue.is_capturing()) return emit_into_capture(*state_->replay, ports, queue);

  Executor& executor = *state_->executor;
  executor.begin(queue.native(), processor().is_cpu());
  executor.launch(*state_->replay, ports);
  ++state_->model->replays;
  if (processor().is_cpu()) return end_request();
  work.finish();
  if (stream == nullptr) check();
}

// The end of any request reads the status word, even that of an empty one.
void PreparedModel::check() {
  state_->executor->begin(nullptr, true);
  end_request();
}

void PreparedModel::end_request() {
  try {
    state_->executor->end();
    state_->executor->wait();
  } catch (const StepError& error) {
    state_->model->blame(*state_->plan, error);
  }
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
                             : prepared_.allocate_output(index, *model->device().pool, nullptr);
    const std::string name = text("the output '{}'", ports[index].name);
    require_port(output, prepared_.processor(), name);
    prepared_.require_fit(index, output);
    for (const std::vector<Array>* side : {&inputs_, &outputs_}) {
      for (const Array& other : *side)
        require(!output.overlaps(other), Status::kBadRequest, "{} overlaps another array", name);
    }
    outputs_.push_back(output);
  }
}

}  // namespace reprise
