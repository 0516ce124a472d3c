// The one way to build, launch and wait, for runners, bindings, generation and the tools.
#pragma once

#include <list>

#include "engine/shared_graphs.h"
#include "graphs/execution/decode_loop.h"

namespace reprise {

/// A variant at one set of sizes: a plan, and that plan's graph on one executor. Both are its own,
/// or else borrowed from other sizes. The model and the executor must outlive it.
class Executable {
 public:
  /// Nothing is planned yet. Throws a ShapeError if an output is too large to count.
  Executable(Model& model, Executor& executor, std::shared_ptr<Variant> variant, Dims symbols);

  /// Plans again, and waits for the best kernels.
  void build_best();
  /// Makes do with a graph of `shared`, or with kernels that are already compiled. A later call
  /// takes up what has been built meanwhile.
  void make_ready(SharedGraphs& shared);
  /// build_best, from another variant with the same outputs. A failure changes nothing.
  void rebuild_from(const std::shared_ptr<Variant>& other) { build(other, true); }
  /// For tools: the first `node_count` launches of a loaded plan, on the same executor.
  Executable with_plan(std::shared_ptr<const Plan> other, size_t node_count = SIZE_MAX) const;

  /// On `stream`, or on the executor's own if that is null.
  void launch(const Io& io, void* stream, Wait when) const {
    if (sizing_) executor_.resize(*replay_, sizing_);
    executor_.launch(*replay_, io, stream, when);
  }
  /// Throws what went wrong. A StepError names the nodes of its step.
  void wait() const;
  /// launch and wait, on the executor's own stream.
  void run(const Io& io) const;
  /// The same for a GPU's decode step, inside a DecodeLoop. The first call's `parts` hold for good.
  void run_in_loop(const Io& io, const DecodeLoopParts& parts, const DecodeLoop::Deliver& deliver);
  /// Adds its nodes to the capture in progress on `stream`.
  void capture(const Ports& ports, Stream& stream) const { replay_->capture(ports, stream); }

  std::byte* arena() const { return executor_.arena(); }
  DType output_dtype(size_t index) const { return variant->program->outputs[index].dtype; }
  int64_t output_bytes(size_t index) const {
    return element_count(output_shapes[index]) * size_of(output_dtype(index));
  }

  std::shared_ptr<Variant> variant;
  Dims symbols;
  std::vector<Dims> output_shapes;
  std::shared_ptr<const Plan> plan;  // null until it is built
  bool is_pinned = false;            // in its cache

 private:
  void build(const std::shared_ptr<Variant>& source, bool wait_for_best);
  void adopt(BuiltGraph built);
  void adopt_if_built();
  bool borrow(SharedGraphs& shared);

  Model& model_;
  Executor& executor_;
  std::shared_ptr<Replay> replay_;
  std::shared_ptr<const Sizing> sizing_;  // set while the graph is borrowed
  int64_t borrowed_runs_ = 0;
  std::unique_ptr<DecodeLoop> loop_;
  std::shared_future<void> better_;  // set while faster kernels are being compiled
  std::shared_future<BuiltGraph> building_;
};

/// An executor, and the executables that share its stream and arena. It keeps those that are
/// pinned, and the `capacity` others that were used last.
class ExecutableCache {
 public:
  ExecutableCache(Model& model, int64_t capacity)
      : model_(model),
        capacity_(capacity),
        executor_(model.make_executor()),
        shared_(model, *executor_) {}

  /// One that was added under `key`, and whose variant `suits`; or null.
  template <class Test>
  Executable* find(const Dims& key, const Test& suits) {
    for (auto [known, end] = by_key_.equal_range(key); known != end; ++known) {
      if (!suits(*known->second->variant)) continue;
      executables_.splice(executables_.begin(), executables_, known->second);
      return &executables_.front();
    }
    return nullptr;
  }
  Executable* find(const Dims& key) {
    return find(key, [](const Variant& /*any*/) { return true; });
  }
  /// It is not built yet. Another may be evicted.
  Executable& add(const Dims& key, std::shared_ptr<Variant> variant, Dims symbols);
  /// As Executable's two calls do. The plan may then serve other sizes too.
  void build(Executable& executable, bool wait_for_best);
  /// Evicts all that are not pinned, and frees the arena if that leaves none.
  void release_memory();

  bool empty() const { return executables_.empty(); }
  Executor& executor() { return *executor_; }

 private:
  Model& model_;
  int64_t capacity_;
  std::unique_ptr<Executor> executor_;
  SharedGraphs shared_;
  std::list<Executable> executables_;  // most recently used first
  std::multimap<Dims, std::list<Executable>::iterator> by_key_;
};

}  // namespace reprise
