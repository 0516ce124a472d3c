#include "engine/executable.h"

#include <algorithm>

#include "runtime/support/interruption.h"
#include "runtime/support/log.h"

namespace reprise {

Executable::Executable(Model& model, Executor& executor, std::shared_ptr<Variant> variant,
                       Dims symbols)
    : variant(std::move(variant)), symbols(std::move(symbols)), model_(model), executor_(executor) {
  for (const Type& output : this->variant->program->outputs)
    element_count(output_shapes.emplace_back(evaluate(output.shape, this->symbols)));
}

void Executable::build(const std::shared_ptr<Variant>& source, bool wait_for_best) {
  Model::ReadyPlan ready = model_.ready_plan(*source, symbols, wait_for_best);
  if (!plan || source != variant || ready.plan->choices != plan->choices) {
    replay_ = executor_.build(ready.plan, ready.plan->nodes.size());
    loop_ = nullptr;
    plan = std::move(ready.plan);
    variant = source;
    ++model_.graph_builds;
  }
  better_ = std::move(ready.better);
}

void Executable::build_best() { build(variant, true); }

void Executable::make_ready() {
  if (!plan) return build(variant, false);
  if (!better_.valid() || better_.wait_for(std::chrono::seconds(0)) != std::future_status::ready)
    return;
  try {
    better_.get();
    build(variant, false);
  } catch (const Error& error) {
    check_interruption();  // the next request takes them up
    better_ = {};
    log(LogLevel::kWarning, "faster kernels for the sizes {} could not be made: {}", symbols,
        error.what());
  }
}

Executable Executable::with_plan(std::shared_ptr<const Plan> other, size_t node_count) const {
  Executable result(model_, executor_, variant, symbols);
  result.replay_ = executor_.build(other, std::min(node_count, other->nodes.size()));
  result.plan = std::move(other);
  return result;
}

void Executable::wait() const {
  try {
    executor_.wait();
  } catch (const StepError& error) {
    std::vector<std::string> names;
    for (const int node : plan->program->steps.at(error.step).nodes)
      names.push_back(text("'{}'", model_.file().nodes[node].name));
    throw StepError(error.step, text("{}, in {} {}", error.what(),
                                     names.size() == 1 ? "node" : "one of the nodes", join(names)));
  }
}

void Executable::run(const Io& io) const {
  check_interruption();
  launch(io, nullptr, Wait::kAtOnce);
  wait();
}

void Executable::run_in_loop(const Io& io, const DecodeLoopParts& parts,
                             const DecodeLoop::Deliver& deliver) {
  if (!loop_) {
    loop_ = make_decode_loop(*replay_, parts);
    ++model_.graph_builds;
  }
  executor_.launch(*loop_, io, nullptr, Wait::kAtOnce);
  try {
    loop_->follow(deliver);
  } catch (...) {
    wait();  // or the next launch would be blamed for this one's fault
    throw;
  }
  wait();
}

Executable& ExecutableCache::add(const Dims& key, std::shared_ptr<Variant> variant, Dims symbols) {
  Executable added(model_, *executor_, std::move(variant), std::move(symbols));
  if (std::ranges::count(executables_, false, &Executable::is_pinned) >= capacity_) {
    const auto oldest = std::prev(
        std::ranges::find(executables_.rbegin(), executables_.rend(), false, &Executable::is_pinned)
            .base());
    std::erase_if(by_key_, [&](const auto& known) { return known.second == oldest; });
    executables_.erase(oldest);
  }
  executables_.push_front(std::move(added));
  by_key_.emplace(key, executables_.begin());
  return executables_.front();
}

void ExecutableCache::evict_unpinned() {
  std::erase_if(by_key_, [](const auto& known) { return !known.second->is_pinned; });
  std::erase_if(executables_, [](const Executable& known) { return !known.is_pinned; });
}

}  // namespace reprise
