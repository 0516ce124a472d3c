#include "engine/generation/in_place/prompt_graphs.h"

#include <algorithm>

namespace reprise {

PromptGraphs::PromptGraphs(Decoder decoder, std::vector<CacheLayout> layouts, DType logits_dtype)
    : decoder_(std::move(decoder)),
      layouts_(std::move(layouts)),
      logits_dtype_(logits_dtype),
      executor_(decoder_.model->device().make_executor()) {}

Variant& PromptGraphs::variant_for(const DecoderSizes& sizes) {
  for (const std::shared_ptr<Variant>& variant : variants_) {
    if (variant->guards.hold(sizes.symbols())) return *variant;
  }
  return *variants_.emplace_back(
      LoweredDecoder(decoder_, layouts_, sizes, logits_dtype_).for_one_sequence());
}

PromptGraphs::Entry& PromptGraphs::entry_for(const DecoderSizes& sizes) {
  constexpr size_t kMostGraphs = 32;
  const auto known = std::ranges::find(entries_, sizes.symbols(), &Entry::symbols);
  if (known != entries_.end()) {
    entries_.splice(entries_.begin(), entries_, known);
    const std::shared_future<void>& better = known->ready.better;
    if (!better.valid() || better.wait_for(std::chrono::seconds(0)) != std::future_status::ready)
      return *known;
    entries_.pop_front();
  }
  Entry entry{sizes.symbols()};
  entry.ready = decoder_.model->ready_plan(variant_for(sizes), entry.symbols, false);

  entry.replay = executor_->build(entry.ready.plan, entry.ready.plan->nodes.size());
  ++decoder_.model->graph_builds;
  if (entries_.size() == kMostGraphs) entries_.pop_back();
  return entries_.emplace_front(std::move(entry));
}

void PromptGraphs::run(const DecoderSizes& sizes, const Ports& ports,
                       const std::function<void(Executor&)>& upload) {
  Entry& entry = entry_for(sizes);
  run_request(*decoder_.model, *executor_, *entry.ready.plan, [&] {
    upload(*executor_);
    executor_->launch(*entry.replay, ports);
  });
}

void run_request(Model& model, Executor& executor, const Plan& plan,
                 const std::function<void()>& work) {
  executor.begin(nullptr, true);
  std::exception_ptr failure;
  try {
    work();
  } catch (...) {  // what was started must still end
    failure = std::current_exception();
  }
  executor.end();
  ++model.replays;
  try {
    executor.wait();
  } catch (const StepError& error) {
    model.blame(plan, error);
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace reprise
