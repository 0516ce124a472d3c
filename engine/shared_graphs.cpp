#include "engine/shared_graphs.h"

#include <algorithm>
#include <cmath>

#include "runtime/support/log.h"
#include "runtime/support/threads.h"

namespace reprise {
namespace {

constexpr size_t kMostEntries = 64;

int size_class_of(const Plan& plan, Symbols symbols) {
  return static_cast<int>(2 * std::log2(1 + plan.activation_bytes(symbols)));
}

}  // namespace

void SharedGraphs::build_replay(BuiltGraph& graph, Sizes sizes) const {
  graph.replay = executor_.build(graph.plan, graph.plan->nodes.size(), sizes);
  ++model_.graph_builds;
}

void SharedGraphs::add(Entry entry) {
  std::erase_if(entries_, [&](const Entry& old) {
    return old.variant == entry.variant && old.size_class == entry.size_class;
  });
  entries_.push_front(std::move(entry));
  if (entries_.size() > kMostEntries) entries_.pop_back();
}

void SharedGraphs::offer(const std::shared_ptr<Variant>& variant, const Model::ReadyPlan& ready) {
  const auto has_it = [&](const Entry& entry) { return entry.graph.plan == ready.plan; };
  if (!ready.plan->resizing || std::ranges::any_of(entries_, has_it)) return;
  add({variant, size_class_of(*ready.plan, ready.plan->symbols), BuiltGraph{ready}});
  // Its next request will hardly have as many tokens, though its shapes may be prepared ones.
  if (variant->is_packed) build_replay(entries_.front().graph, Sizes::kAny);
}

void SharedGraphs::take_finished() {
  if (!awaited_ || !is_ready(building_)) return;
  Entry entry = std::exchange(awaited_, {}).value();
  try {
    if (building_.get().replay) entry.graph = building_.get();
  } catch (const std::exception& error) {
    log(LogLevel::kDebug, "a graph for other sizes could not be built: {}", error.what());
  }
  add(std::move(entry));
}

SharedGraphs::Loan SharedGraphs::lend(const std::shared_ptr<Variant>& variant, const Dims& symbols,
                                      const Loan& last) {
  take_finished();
  std::vector<std::list<Entry>::iterator> usable;
  for (auto entry = entries_.begin(); entry != entries_.end(); ++entry) {
    if (entry->variant == variant && entry->graph.plan) usable.push_back(entry);
  }
  if (usable.empty()) return {};
  const int wanted = size_class_of(*usable[0]->graph.plan, symbols);
  // Kernels for larger sizes waste less on small ones than the other way round.
  std::ranges::sort(usable, {}, [&](auto entry) {
    return entry->size_class >= wanted ? entry->size_class - wanted
                                       : 2 * (wanted - entry->size_class);
  });
  for (const auto entry : usable) {
    BuiltGraph& graph = entry->graph;
    std::shared_ptr<const Sizing> sizing = graph.plan == last.plan ? last.sizing : nullptr;
    if (!sizing) {
      std::optional<Sizing> resized = graph.plan->resized(symbols);
      if (!resized) continue;
      sizing = std::make_shared<const Sizing>(std::move(*resized));
    }
    if (!graph.replay) build_replay(graph, Sizes::kAny);
    entries_.splice(entries_.begin(), entries_, entry);
    const bool is_settled = std::ranges::any_of(entries_, [&](const Entry& known) {
      return known.variant == variant && known.size_class == wanted &&
             !is_ready(known.graph.better);
    });
    if (!is_settled && build_later(variant, symbols, Sizes::kAny).valid())
      awaited_ = {variant, wanted};
    return {graph.plan, graph.replay, std::move(sizing)};
  }
  return {};
}

std::shared_future<BuiltGraph> SharedGraphs::build_later(const std::shared_ptr<Variant>& variant,
                                                         const Dims& symbols, Sizes sizes) {
  if (awaited_ || (building_.valid() && !is_ready(building_))) return {};
  building_ = std::async(std::launch::async, [this, held = variant, symbols, sizes]() mutable {
    const std::shared_ptr<Variant> variant = std::move(held);  // a future keeps its function
    BuiltGraph built{model_.ready_plan(*variant, symbols, false)};
    if (built.plan->resizing) build_replay(built, sizes);
    return built;
  });
  return building_;
}

void SharedGraphs::clear() {
  if (building_.valid()) building_.wait();
  building_ = {};
  awaited_.reset();
  entries_.clear();
}

}  // namespace reprise
