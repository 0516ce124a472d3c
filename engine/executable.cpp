#include "engine/executable.h"

#include <algorithm>

#include "runtime/support/interruption.h"
#include "runtime/support/log.h"
#include "runtime/support/threads.h"

namespace reprise {

Executable::Executable(Model& model, Executor& executor, std::shared_ptr<Variant> variant,
                       Dims symbols)
    : variant(std::move(variant)), symbols(std::move(symbols)), model_(model), executor_(executor) {
  for (const Type& output : this->variant->program->outputs)
    element_count(output_shapes.emplace_back(evaluate(output.shape, this->symbols)));
}

void Executable::adopt(BuiltGraph built) {
  if (!built.replay) {
    built.replay = executor_.build(built.plan, built.plan->nodes.size(), Sizes::kPlanned);
    ++model_.graph_builds;
  }
  loop_ = nullptr;
  replay_ = std::move(built.replay);
  plan = std::move(built.plan);
  sizing_ = nullptr;
  better_ = std::move(built.better);
}

void Executable::build(const std::shared_ptr<Variant>& source, bool wait_for_best) {
  const Model::ReadyPlan ready = model_.ready_plan(*source, symbols, wait_for_best);
  if (!plan || sizing_ || source != variant || ready.plan->choices != plan->choices) adopt({ready});
  variant = source;
  better_ = ready.better;
  building_ = {};
}

void Executable::build_best() { build(variant, true); }

bool Executable::borrow(SharedGraphs& shared) {
  SharedGraphs::Loan loan = shared.lend(variant, symbols, {plan, replay_, sizing_});
  if (!loan.plan) return sizing_ != nullptr;
  executor_.resize(*loan.replay, loan.sizing);
  plan = std::move(loan.plan);
  replay_ = std::move(loan.replay);
  sizing_ = std::move(loan.sizing);
  return true;
}

void Executable::adopt_if_built() {
  try {
    if (is_ready(better_)) better_.get();
    if (is_ready(building_)) adopt(std::exchange(building_, {}).get());
  } catch (const std::exception& error) {
    check_interruption();  // the next request takes them up
    better_ = {};
    borrowed_runs_ = INT64_MIN;
    log(LogLevel::kWarning, "faster kernels for the sizes {} could not be made: {}", symbols,
        error.what());
  }
}

void Executable::make_ready(SharedGraphs& shared) {
  constexpr int64_t kRunsToEarnGraph = 8;
  if (model_.options().deterministic) {
    if (!plan) build_best();
    return;
  }
  adopt_if_built();
  if ((!plan || sizing_) && !borrow(shared)) {
    build(variant, false);
    return shared.offer(variant, {plan, better_});
  }
  const bool wants_graph = sizing_ ? ++borrowed_runs_ >= kRunsToEarnGraph : is_ready(better_);
  if (wants_graph && !building_.valid())
    building_ = shared.build_later(variant, symbols, Sizes::kPlanned);
}

Executable Executable::with_plan(std::shared_ptr<const Plan> other, size_t node_count) const {
  Executable result(model_, executor_, variant, symbols);
  result.replay_ =
      executor_.build(other, std::min(node_count, other->nodes.size()), Sizes::kPlanned);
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

void ExecutableCache::build(Executable& executable, bool wait_for_best) {
  if (!wait_for_best) return executable.make_ready(shared_);
  executable.build_best();
  shared_.offer(executable.variant, {executable.plan});
}

void ExecutableCache::release_memory() {
  shared_.clear();
  std::erase_if(by_key_, [](const auto& known) { return !known.second->is_pinned; });
  std::erase_if(executables_, [](const Executable& known) { return !known.is_pinned; });
  if (executables_.empty()) executor_->release_arena();
}

}  // namespace reprise
