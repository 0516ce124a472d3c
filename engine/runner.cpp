#include "engine/runner.h"

#include <algorithm>
#include <random>
#include <utility>

#include "graphs/timing.h"
#include "runtime/support/log.h"

namespace reprise {
namespace {

constexpr size_t kMostUnpreparedGraphs = 512;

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
    : model_(std::move(model)), executor_(model_->device().make_executor()) {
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
        executor_->set_stop(true);
      });
}

Runner::~Runner() {
  if (fork_.has_forked()) std::ignore = watchdog_.release();
  try {
    if (in_flight_ != nullptr) executor_->wait();
  } catch (const std::exception& error) {
    log(LogLevel::kDebug, "a request that nobody waited for failed: {}", error.what());
  }
  for (std::vector<Staging>* side : {&input_staging_, &output_staging_, &carried_}) {
    for (Staging& staging : *side) release(staging);
  }
}

Runner::Entry& Runner::entry_for(std::span<const InputView> inputs, bool may_add) {
  request_.assign(model_->file(), inputs);
  Entry* known = find_entry(request_.key, nullptr);
  if (!may_add && (known == nullptr || !known->prepared))
    fail(Status::kNotPrepared, "the shapes {} were not prepared on this runner",
         request_.describe());
  return known != nullptr ? *known : add_entry(request_.key, nullptr, {});
}

Runner::Entry* Runner::find_entry(const Dims& key, const Variant* previous) {
  for (auto [known, end] = by_key_.equal_range(key); known != end; ++known) {
    const Variant& variant = *known->second->variant;
    if (variant.previous.get() != previous || !model_->steers_alike(variant, request_)) continue;
    entries_.splice(entries_.begin(), entries_, known->second);
    return &entries_.front();
  }
  return nullptr;
}

Runner::Entry& Runner::add_entry(const Dims& key, const Variant* previous, const Dims& readings) {
  Entry entry{
      SizedGraph{model_->variant_for(request_, previous, readings), request_.symbols(readings)},
      key};
  for (const Type& output : entry.variant->program->outputs) {
    entry.output_shapes.push_back(evaluate(output.shape, entry.symbols));
    blaming(request_, [&] { return element_count(entry.output_shapes.back()); });
  }
  if (std::ranges::count(entries_, false, &Entry::prepared) >=
      static_cast<int64_t>(kMostUnpreparedGraphs)) {
    const auto oldest = std::prev(
        std::ranges::find(entries_.rbegin(), entries_.rend(), false, &Entry::prepared).base());
    std::erase_if(by_key_, [&](const auto& known) { return known.second == oldest; });
    entries_.erase(oldest);
  }
  entries_.push_front(std::move(entry));
  by_key_.emplace(key, entries_.begin());
  return entries_.front();
}

void Runner::build_best(Entry& entry) {
  blaming(request_, [&] { entry.build_best(*model_, *executor_); });
}

void Runner::make_ready(Entry& entry) {
  blaming(request_, [&] { entry.make_ready(*model_, *executor_); });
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
const Runner::Entry& Runner::with_room(std::optional<std::span<OutputView>> outputs,
                                       const Work& work) {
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

const Runner::Entry& Runner::prepare(std::span<const InputView> inputs,
                                     std::vector<Stage>* passed) {
  return with_room({}, [&]() -> const Entry& {
    if (passed != nullptr) passed->clear();
    Entry& first = entry_for(inputs, true);
    build_best(first);
    first.prepared = true;
    if (!first.variant->end || !request_.has_all_data()) return first;
    bind_inputs();
    return pass_stages(first, nullptr, true, passed);
  });
}

const Runner::Entry& Runner::describe(std::span<const InputView> inputs) {
  return with_room({}, [&]() -> const Entry& {
    Entry& first = entry_for(inputs, !model_->options().strict_shapes);
    if (!first.variant->end) return first;
    require(request_.has_all_data(), Status::kBadRequest,
            "the outputs' shapes depend on the inputs' values, so those must be given");
    make_ready(first);
    bind_inputs();
    return pass_stages(first, nullptr, false);
  });
}

void* Runner::staged(Staging& staging, int64_t bytes, bool on_device) {
  if (bytes > staging.bytes) {
    Device& device = model_->device();
    std::shared_ptr<std::byte> larger = on_device ? device.allocate(bytes) : allocate_host(bytes);
    outgrown_.push_back(staging);
    staging.data = std::move(larger);
    if (on_device && !device.target.is_cpu())
      device.counters.arena_bytes += bytes - std::max<int64_t>(staging.bytes, 0);
    staging.bytes = bytes;
    ++device.counters.allocations;
  }
  return staging.data.get();
}

void Runner::bind_inputs() {
  const bool is_cpu = model_->device().target.is_cpu();
  ports_.inputs.clear();
  copies_in_.clear();
  input_staging_.resize(std::max(input_staging_.size(), request_.inputs.size()));
  for (const InputView& input : request_.inputs) {
    const int64_t bytes = input.bytes();
    require(input.data != nullptr || bytes == 0, Status::kBadRequest, "the input '{}' has no data",
            input.name);
    void* port = const_cast<void*>(
        input.data);  // NOLINT(cppcoreguidelines-pro-type-const-cast): inputs are only read
    if (bytes > 0 && !((input.on_device || is_cpu) && is_aligned(port))) {
      port = staged(input_staging_[ports_.inputs.size()], bytes, true);
      copies_in_.push_back({port, input.data, bytes});
    }
    ports_.inputs.push_back(port);
  }
}

const std::string& Runner::output_name(const Entry& entry, size_t index) const {
  const Forms& forms = entry.variant->forms.outputs;
  const auto holds = [&](const Form& form) {
    return std::cmp_less(index, form.first + form.count);
  };
  const size_t port =
      index < forms.size() ? index : std::ranges::find_if(forms, holds) - forms.begin();
  return model_->file().outputs[port].name;
}

void Runner::bind_output(const Entry& entry, OutputView& output, bool blocking) {
  const size_t index = ports_.outputs.size();
  const int64_t bytes = entry.output_bytes(index);
  const bool reachable = output.on_device || model_->device().target.is_cpu();
  if (output.data == nullptr) {
    output.data =
        staged(reachable ? output_staging_[index] : host_outputs_[index], bytes, reachable);
    output.capacity = bytes;
  }
  if (output.capacity < static_cast<size_t>(bytes)) {
    fail(Status::kBadRequest, "the output '{}' of shape {} needs {} bytes, but its buffer has {}",
         output_name(entry, index), entry.output_shapes[index], bytes, output.capacity);
  }
  void* port = output.data;
  if (bytes > 0 && !(reachable && is_aligned(port))) {
    port = staged(output_staging_[index], bytes, true);
    // A copy to pageable memory would make the submission wait for the whole request.
    (reachable || blocking ? copies_out_ : copies_after_wait_)
        .push_back({output.data, port, bytes});
  }
  ports_.outputs.push_back(port);
}

void Runner::bind_outputs(const Entry& entry, std::span<OutputView> outputs, bool blocking) {
  ports_.outputs.clear();
  copies_out_.clear();
  copies_after_wait_.clear();
  output_items_.clear();
  output_staging_.resize(std::max(output_staging_.size(), entry.output_shapes.size()));
  host_outputs_.resize(output_staging_.size());
  for (size_t port = 0; const Form& form : entry.variant->forms.outputs) {
    OutputView& given = outputs[port++];
    OutputView borrowed{given.on_device, nullptr, 0};
    const bool is_tensor = form.kind == Form::Kind::kTensor;
    if (!is_tensor) output_items_.insert(output_items_.end(), form.count, borrowed);
    bind_output(entry, is_tensor ? given : borrowed, blocking);
  }
  for (OutputView& item : output_items_) bind_output(entry, item, blocking);
}

// Kernels write outputs while others still read the inputs.
void Runner::check_apart(const Entry& entry) {
  const size_t input_count = request_.inputs.size();
  extents_.clear();
  for (size_t port = 0; port < input_count + ports_.outputs.size(); ++port) {
    const bool is_input = port < input_count;
    const auto begin = reinterpret_cast<uintptr_t>(is_input ? ports_.inputs[port]
                                                            : ports_.outputs[port - input_count]);
    const int64_t bytes =
        is_input ? request_.inputs[port].bytes() : entry.output_bytes(port - input_count);
    if (bytes > 0) extents_.push_back({begin, begin + bytes, port});
  }
  std::ranges::sort(extents_, {}, &Extent::begin);
  // Until a fault, only inputs overlap. So it is enough to know the one that reaches furthest.
  for (Extent furthest{}; const Extent& extent : extents_) {
    const auto [earlier, later] = std::minmax(furthest.port, extent.port);
    if (extent.begin < furthest.end && later >= input_count) {
      fail(Status::kBadRequest, "the output '{}' overlaps '{}' in memory",
           output_name(entry, later - input_count),
           earlier < input_count ? request_.inputs[earlier].name
                                 : output_name(entry, earlier - input_count).c_str());
    }
    if (extent.end > furthest.end) furthest = extent;
  }
}

void Runner::cancel() {
  cancelled_ = true;
  executor_->set_stop(true);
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
  executor_->set_stop(false);
  if (cancelled_ || cancels_all_) cancel();
}

void Runner::launch(const Entry& entry, void* stream, bool blocking) {
  require_not_stopped();
  if (watchdog_) watchdog_->resume();
  can_repeat_ = blocking || stream == nullptr;
  executor_->begin(stream, blocking);
  for (const Copy& copy : copies_in_) executor_->copy(copy.to, copy.from, copy.bytes);
  executor_->launch(*entry.replay, ports_);
  for (const Copy& copy : copies_out_) executor_->copy(copy.to, copy.from, copy.bytes);
  executor_->end();
}

const Runner::Entry& Runner::submit(std::span<const InputView> inputs,
                                    std::span<OutputView> outputs, void* stream, bool blocking) {
  ++request_.random_state[0];
  return with_room(outputs, [&]() -> const Entry& {
    Entry& first = entry_for(inputs, !model_->options().strict_shapes);
    make_ready(first);
    bind_inputs();
    const Entry& entry = pass_stages(first, stream, false);
    bind_outputs(entry, outputs, blocking);
    check_apart(entry);
    launch(entry, stream, blocking);
    ++model_->replays;
    in_flight_ = &entry;
    return entry;
  });
}

void Runner::require_not_stopped() const {
  require(!cancelled_, Status::kCancelled, "the request was cancelled");
  require(!timed_out_, Status::kCancelled, "the request timed out after {} ms",
          model_->options().timeout_ms);
}

// A request that ended in time is not failed for being waited for late.
void Runner::finish(const Entry& entry, int repeats) {
  try {
    executor_->wait();
  } catch (const StepError& error) {
    const std::shared_ptr<const Plan> plan = entry.plan;
    if (stoppable([&] { return repeat_wider(entry, error, repeats); }))
      return finish(entry, repeats + 1);
    model_->blame(*plan, error);
  } catch (const Error& error) {
    if (error.status() == Status::kCancelled) require_not_stopped();
    throw;
  }
  if (cancelled_) require_not_stopped();
}

void Runner::wait() {
  const Entry* entry = std::exchange(in_flight_, nullptr);
  if (entry == nullptr) return;
  const auto outgrown = std::exchange(outgrown_, {});
  finish(*entry);
  for (const Copy& copy : copies_after_wait_) model_->device().copy(copy.to, copy.from, copy.bytes);
}

void Runner::experiment(
    std::span<const InputView> inputs,
    const std::function<void(const std::shared_ptr<const Plan>&, Executor&, const Ports&)>& work) {
  std::vector<Stage> stages;
  const Entry& last = prepare(inputs, &stages);
  if (stages.empty()) bind_inputs();
  std::vector<OutputView> outputs(last.output_shapes.size(), {true, nullptr, 0});
  bind_outputs(last, outputs, true);
  launch(last, nullptr, true);
  finish(last);
  stages.push_back({last.variant, last.plan, ports_});
  restart_clock();  // which only a launch sets going
  stoppable([&] {
    for (const Stage& stage : stages) {
      work(stage.plan, *executor_, stage.ports);
      // The work may have spoilt what the next stages read.
      if (stage.variant->end)
        run_once(*executor_, *executor_->build(stage.plan, stage.plan->nodes.size()), stage.ports);
    }
  });
}

}  // namespace reprise
