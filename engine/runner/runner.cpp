#include "engine/runner/runner.h"

#include <algorithm>
#include <random>
#include <utility>

#include "runtime/support/log.h"

namespace reprise {
namespace {

constexpr int64_t kMostUnpreparedGraphs = 512;

bool is_aligned(const void* data) {
  return reinterpret_cast<uintptr_t>(data) % kPortAlignment == 0;
}

/// A request that passes the guards can still make a size too large to count.
template <class Work>
auto blaming(const Request& request, const Work& work) {
  try {
    return work();
  } catch (const ShapeError& error) {
    fail(Status::kBadRequest, "for the inputs {}: {}", request.describe(), error.what());
  }
}

}  // namespace

Runner::Runner(std::shared_ptr<Model> model)
    : model_(std::move(model)), executables_(*model_, kMostUnpreparedGraphs) {
  request_.random_state[1] = model_->options().seed.value_or(0);
  start_in_this_process();
}

// A child of fork() would draw its parent's numbers, and has no thread to keep its time.
void Runner::start_in_this_process() {
  if (model_->file().draws_random_numbers && !model_->options().seed) {
    std::random_device entropy;
    request_.random_state[1] = uint64_t{entropy()} << 32 | entropy();
  }
  if (model_->options().timeout_ms == 0) return;
  std::ignore = watchdog_.release();  // the parent's cannot be joined
  watchdog_ =
      std::make_unique<Watchdog>(std::chrono::milliseconds(model_->options().timeout_ms), [this] {
        timed_out_ = true;
        executables_.executor().set_stop(true);
      });
}

Runner::~Runner() {
  if (fork_.has_forked()) std::ignore = watchdog_.release();
  try {
    if (in_flight_ != nullptr) in_flight_->wait();
  } catch (const std::exception& error) {
    log(LogLevel::kDebug, "a request that nobody waited for failed: {}", error.what());
  }
  for (std::vector<Staging>* side : {&input_staging_, &output_staging_, &carried_}) {
    for (Staging& staging : *side) release(staging);
  }
}

Executable& Runner::executable_for(std::span<const InputView> inputs, bool may_add) {
  request_.assign(model_->file(), inputs);
  Executable* known = find_executable(request_.key, nullptr);
  if (!may_add && (known == nullptr || !known->is_pinned))
    fail(Status::kNotPrepared, "the shapes {} were not prepared on this runner",
         request_.describe());
  return known != nullptr ? *known : add_executable(request_.key, nullptr, {});
}

Executable* Runner::find_executable(const Dims& key, const Variant* previous) {
  return executables_.find(key, [&](const Variant& variant) {
    return variant.previous.get() == previous && model_->has_shape_inputs(variant, request_);
  });
}

Executable& Runner::add_executable(const Dims& key, const Variant* previous,
                                   const Dims& data_sizes) {
  const std::shared_ptr<Variant> variant = model_->variant_for(request_, previous, data_sizes);
  return *blaming(request_,
                  [&] { return &executables_.add(key, variant, request_.symbols(data_sizes)); });
}

void Runner::build(Executable& executable, bool wait_for_best) {
  blaming(request_, [&] { executables_.build(executable, wait_for_best); });
}

template <class Work>
decltype(auto) Runner::stoppable(const Work& work) {
  const Interruptible interruptible(&is_stopped_);
  try {
    check_interruption();
    return work();
  } catch (const Error& error) {
    if (error.status() == Status::kCancelled) require_not_stopped();
    throw;
  }
}

template <class Work>
Executable& Runner::with_room(std::optional<std::span<OutputView>> outputs, const Work& work) {
  begin_request();
  if (outputs) outputs_as_given_.assign(outputs->begin(), outputs->end());
  for (bool has_made_room = false;; has_made_room = true) {
    try {
      return stoppable(work);
    } catch (const Error& error) {
      if (error.status() != Status::kOutOfMemory) throw;
      if (watchdog_) watchdog_->pause();
      if (outputs) std::ranges::copy(outputs_as_given_, outputs->begin());
      make_room(outputs);  // after the second try too, so that other runners have the memory
      if (has_made_room) throw;
    }
  }
}

Executable& Runner::prepare(std::span<const InputView> inputs, std::vector<Stage>* passed) {
  return with_room({}, [&]() -> Executable& {
    if (passed != nullptr) passed->clear();
    Executable& first = executable_for(inputs, true);
    build(first, true);
    first.is_pinned = true;
    if (!first.variant->end || !request_.has_all_data()) return prepare_packed(first);
    bind_inputs();
    return pass_stages(first, nullptr, true, passed);
  });
}

const Executable& Runner::describe(std::span<const InputView> inputs) {
  return with_room({}, [&]() -> Executable& {
    Executable& first = executable_for(inputs, !model_->options().strict_shapes);
    if (!first.variant->end) return first;
    require(request_.has_all_data(), Status::kBadRequest,
            "the outputs' shapes depend on the inputs' values, so those must be given");
    build(first, false);
    bind_inputs();
    return pass_stages(first, nullptr, false);
  });
}

void* Runner::staged(Staging& staging, int64_t bytes, bool on_device) {
  if (bytes > staging.bytes) {
    Residency& residency = model_->residency();
    // To allocate on a GPU is slow, and to free there waits for all its work.
    constexpr int64_t kMostHeadroom = 32 << 20;
    if (on_device && !residency.device.is_cpu() && residency.pool->options.limit == 0)
      bytes += std::clamp<int64_t>(staging.bytes, 0, kMostHeadroom);
    std::shared_ptr<std::byte> larger =
        on_device ? residency.pool->allocate(bytes) : allocate_host(bytes);
    outgrown_.push_back(staging);
    staging.data = std::move(larger);
    if (on_device && !residency.device.is_cpu())
      residency.arena_bytes += bytes - std::max<int64_t>(staging.bytes, 0);
    staging.bytes = bytes;
    ++residency.allocations;
  }
  return staging.data.get();
}

void Runner::bind_inputs() {
  const bool is_cpu = model_->device().is_cpu();
  io_.ports.inputs.clear();
  io_.copies_in.clear();
  input_staging_.resize(std::max(input_staging_.size(), request_.inputs.size()));
  for (const InputView& input : request_.inputs) {
    const int64_t bytes = input.bytes();
    require(input.data != nullptr || bytes == 0, Status::kBadRequest, "the input '{}' has no data",
            input.name);
    void* port = const_cast<void*>(
        input.data);  // NOLINT(cppcoreguidelines-pro-type-const-cast): inputs are only read
    if (bytes > 0 && !((input.on_device || is_cpu) && is_aligned(port))) {
      port = staged(input_staging_[io_.ports.inputs.size()], bytes, true);
      io_.copies_in.push_back({port, input.data, bytes});
    }
    io_.ports.inputs.push_back(port);
  }
}

const std::string& Runner::output_name(const Executable& executable, size_t index) const {
  const Forms& forms = executable.variant->forms.outputs;
  const auto holds = [&](const Form& form) {
    return std::cmp_less(index, form.first + form.count);
  };
  const size_t port =
      index < forms.size() ? index : std::ranges::find_if(forms, holds) - forms.begin();
  return model_->file().outputs[port].name;
}

void Runner::bind_output(const Executable& executable, OutputView& output) {
  const size_t index = io_.ports.outputs.size();
  const int64_t bytes = executable.output_bytes(index);
  const bool reachable = output.on_device || model_->device().is_cpu();
  if (output.data == nullptr) {
    output.data =
        staged(reachable ? output_staging_[index] : host_outputs_[index], bytes, reachable);
    output.capacity = bytes;
  }
  if (output.capacity < static_cast<size_t>(bytes)) {
    fail(Status::kBadRequest, "the output '{}' of shape {} needs {} bytes, but its buffer has {}",
         output_name(executable, index), executable.output_shapes[index], bytes, output.capacity);
  }
  void* port = output.data;
  if (bytes > 0 && !(reachable && is_aligned(port))) {
    port = staged(output_staging_[index], bytes, true);
    io_.copies_out.push_back({output.data, port, bytes});
  }
  io_.ports.outputs.push_back(port);
}

void Runner::bind_outputs(const Executable& executable, std::span<OutputView> outputs) {
  io_.ports.outputs.clear();
  io_.copies_out.clear();
  output_items_.clear();
  output_staging_.resize(std::max(output_staging_.size(), executable.output_shapes.size()));
  host_outputs_.resize(output_staging_.size());
  for (size_t port = 0; const Form& form : executable.variant->forms.outputs) {
    OutputView& given = outputs[port++];
    OutputView borrowed{given.on_device, nullptr, 0};
    const bool is_tensor = form.kind == Form::Kind::kTensor;
    if (!is_tensor) output_items_.insert(output_items_.end(), form.count, borrowed);
    bind_output(executable, is_tensor ? given : borrowed);
  }
  for (OutputView& item : output_items_) bind_output(executable, item);
}

// Kernels write outputs while others still read the inputs.
void Runner::check_apart(const Executable& executable) {
  const size_t input_count = request_.inputs.size();
  extents_.clear();
  for (size_t port = 0; port < input_count + io_.ports.outputs.size(); ++port) {
    const bool is_input = port < input_count;
    const auto begin = reinterpret_cast<uintptr_t>(
        is_input ? io_.ports.inputs[port] : io_.ports.outputs[port - input_count]);
    const int64_t bytes =
        is_input ? request_.inputs[port].bytes() : executable.output_bytes(port - input_count);
    if (bytes > 0) extents_.push_back({begin, begin + bytes, port});
  }
  std::ranges::sort(extents_, {}, &Extent::begin);
  // Until a fault, only inputs overlap. So it is enough to know the one that reaches furthest.
  for (Extent furthest{}; const Extent& extent : extents_) {
    const auto [earlier, later] = std::minmax(furthest.port, extent.port);
    if (extent.begin < furthest.end && later >= input_count) {
      fail(Status::kBadRequest, "the output '{}' overlaps '{}' in memory",
           output_name(executable, later - input_count),
           earlier < input_count ? request_.inputs[earlier].name
                                 : output_name(executable, earlier - input_count).c_str());
    }
    if (extent.end > furthest.end) furthest = extent;
  }
}

void Runner::cancel() {
  cancelled_ = true;
  executables_.executor().set_stop(true);
}

void Runner::set_cancelled(bool is_cancelled) {
  cancels_all_ = is_cancelled;
  if (is_cancelled) cancel();
}

void Runner::begin_request() {
  require(in_flight_ == nullptr, Status::kInvalidArgument,
          "the runner's last request has not been waited for");
  if (fork_.has_forked()) {
    start_in_this_process();
    fork_ = {};
  }
  cancelled_ = false;
  restart_clock();
}

// In this order, no cancel from another thread is lost.
void Runner::restart_clock() {
  if (watchdog_) watchdog_->reset();
  timed_out_ = false;
  executables_.executor().set_stop(false);
  if (cancelled_ || cancels_all_) cancel();
}

void Runner::launch(const Executable& executable, void* stream, bool blocking) {
  require_not_stopped();
  if (watchdog_) watchdog_->resume();
  can_repeat_ = blocking || stream == nullptr;
  executable.launch(io_, stream, blocking ? Wait::kAtOnce : Wait::kLater);
}

const Executable& Runner::submit(std::span<const InputView> inputs, std::span<OutputView> outputs,
                                 void* stream, bool blocking) {
  ++request_.random_state[0];
  return with_room(outputs, [&]() -> Executable& {
    Executable& first =
        without_padding(executable_for(inputs, !model_->options().strict_shapes), stream);
    build(first, false);
    bind_inputs();
    Executable& executable = pass_stages(first, stream, false);
    bind_outputs(executable, outputs);
    check_apart(executable);
    launch(executable, stream, blocking);
    ++model_->replays;
    in_flight_ = &executable;
    return executable;
  });
}

void Runner::require_not_stopped() const {
  require(!cancelled_, Status::kCancelled, "the request was cancelled");
  require(!timed_out_, Status::kCancelled, "the request timed out after {} ms",
          model_->options().timeout_ms);
}

// A request that ended in time is not failed for being waited for late.
void Runner::finish(Executable& executable, int repeats) {
  try {
    executable.wait();
  } catch (const StepError& error) {
    if (!stoppable([&] { return repeat_in_float32(executable, error, repeats); })) throw;
    return finish(executable, repeats + 1);
  } catch (const Error& error) {
    if (error.status() == Status::kCancelled) require_not_stopped();
    throw;
  }
  if (cancelled_) require_not_stopped();
}

void Runner::wait() {
  Executable* executable = std::exchange(in_flight_, nullptr);
  if (executable == nullptr) return;
  const auto outgrown = std::exchange(outgrown_, {});
  finish(*executable);
  executables_.executor().deliver();
}

void Runner::experiment(std::span<const InputView> inputs,
                        const std::function<void(const Executable&, const Io&)>& work) {
  std::vector<Stage> stages;
  Executable& last = prepare(inputs, &stages);
  if (stages.empty()) bind_inputs();
  std::vector<OutputView> outputs(last.output_shapes.size(), {true, nullptr, 0});
  bind_outputs(last, outputs);
  launch(last, nullptr, true);
  finish(last);
  stages.push_back({last.variant, last.plan, io_.ports});
  restart_clock();  // which only a launch sets going
  stoppable([&] {
    for (const Stage& stage : stages) {
      // The stage's own executable may have been evicted by a later one's.
      const Executable unbuilt(*model_, executables_.executor(), stage.variant,
                               stage.plan->symbols);
      const Executable executable = unbuilt.with_plan(stage.plan);
      const Io io{stage.ports};
      work(executable, io);
      if (stage.variant->end) executable.run(io);  // the work may have spoilt what the next reads
    }
  });
}

}  // namespace reprise
