// What serves a shape that has no graph of its own, and builds graphs off the request's path.
#pragma once

#include <list>

#include "engine/model.h"

namespace reprise {

struct BuiltGraph : Model::ReadyPlan {
  std::shared_ptr<Replay> replay;
};

/// One executor's graphs for any sizes. Each is planned for a class of sizes, within which the work
/// differs by a factor of √2 at most. The model and the executor must outlive it.
class SharedGraphs {
 public:
  SharedGraphs(Model& model, Executor& executor) : model_(model), executor_(executor) {}
  SharedGraphs(const SharedGraphs&) = delete;
  SharedGraphs& operator=(const SharedGraphs&) = delete;
  ~SharedGraphs() { clear(); }

  /// A loaded plan. If it can be resized, it serves its class from now on.
  void offer(const std::shared_ptr<Variant>& variant, const Model::ReadyPlan& ready);

  struct Loan {
    std::shared_ptr<const Plan> plan;
    std::shared_ptr<Replay> replay;
    std::shared_ptr<const Sizing> sizing;
  };
  /// The graph of the nearest class that can serve these sizes, which may be `last` again; or one
  /// with no plan. If their own class has none, one is built for later requests.
  Loan lend(const std::shared_ptr<Variant>& variant, const Dims& symbols, const Loan& last);

  /// On another thread. It is not valid while that one is busy. The result has no replay unless its
  /// plan can be resized.
  std::shared_future<BuiltGraph> build_later(const std::shared_ptr<Variant>& variant,
                                             const Dims& symbols, Sizes sizes);
  /// Waits for that thread.
  void clear();

 private:
  struct Entry {
    std::shared_ptr<Variant> variant;
    int size_class;
    BuiltGraph graph;  // without a plan if the class could not get one
  };

  void build_replay(BuiltGraph& graph, Sizes sizes) const;
  void add(Entry entry);
  void take_finished();

  Model& model_;
  Executor& executor_;
  std::list<Entry> entries_;  // most recently used first
  std::shared_future<BuiltGraph> building_;
  std::optional<Entry> awaited_;  // if that is for a class
};

}  // namespace reprise
