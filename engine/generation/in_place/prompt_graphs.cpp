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

SizedGraph& PromptGraphs::graph_for(const DecoderSizes& sizes) {
  constexpr size_t kMostGraphs = 32;
  const auto known = std::ranges::find(graphs_, sizes.symbols(), &SizedGraph::symbols);
  if (known != graphs_.end()) {
    graphs_.splice(graphs_.begin(), graphs_, known);
  } else {
    graphs_.push_front({variant_for(sizes).shared_from_this(), sizes.symbols()});
    if (graphs_.size() > kMostGraphs) graphs_.pop_back();
  }
  return graphs_.front();
}

void PromptGraphs::run(const DecoderSizes& sizes, const Ports& ports,
                       const std::function<void(Executor&)>& upload) {
  SizedGraph& graph = graph_for(sizes);
  graph.make_ready(*decoder_.model, *executor_);
  run_request(*decoder_.model, *executor_, *graph.plan, [&] {
    upload(*executor_);
    executor_->launch(*graph.replay, ports);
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
