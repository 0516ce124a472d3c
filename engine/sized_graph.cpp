#include "engine/sized_graph.h"

#include "runtime/support/interruption.h"
#include "runtime/support/log.h"

namespace reprise {
namespace {

void build(SizedGraph& graph, Model& model, Executor& executor, bool wait_for_best) {
  Model::ReadyPlan ready = model.ready_plan(*graph.variant, graph.symbols, wait_for_best);
  if (!graph.replay || ready.plan->choices != graph.plan->choices) {
    graph.replay = executor.build(ready.plan, ready.plan->nodes.size());
    graph.plan = std::move(ready.plan);
    ++model.graph_builds;
  }
  graph.better = std::move(ready.better);
}

}  // namespace

void SizedGraph::build_best(Model& model, Executor& executor) {
  build(*this, model, executor, true);
}

void SizedGraph::make_ready(Model& model, Executor& executor) {
  if (!replay) return build(*this, model, executor, false);
  if (!better.valid() || better.wait_for(std::chrono::seconds(0)) != std::future_status::ready)
    return;
  try {
    better.get();
    build(*this, model, executor, false);
  } catch (const Error& error) {
    check_interruption();  // the next request takes them up
    better = {};
    log(LogLevel::kWarning, "faster kernels for the sizes {} could not be made: {}", symbols,
        error.what());
  }
}

}  // namespace reprise
