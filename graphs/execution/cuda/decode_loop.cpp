#include "graphs/execution/decode_loop.h"

#include <algorithm>
#include <thread>

#include "graphs/execution/cuda/graph.h"
#include "ops/primitives/sample/cuda.h"
#include "runtime/cuda/capture.h"

namespace reprise {
namespace cuda {
namespace {

class WhileGraph final : public DecodeLoop {
 public:
  WhileGraph(const ExecutorResources& resources, const Plan& plan, const DecodeLoopParts& parts)
      : resources_(resources),
        rows_(plan.program->outputs[0].dim(0).hint()),
        words_((parts.most_tokens + 1) * rows_),
        shared_(allocate_mapped((words_ + 1) * sizeof(int32_t))) {
    std::fill_n(outbox(), words_, kNotSampled);

    const Locator locate(plan, resources.residency, resources.memory, parts.ports);
    ExplicitGraph graph;
    const Condition condition = graph.make_condition(1);
    const auto add_sampler = [&](ExplicitGraph& to, const void* logits, const Nodes& after) {
      const KernelLaunch launch =
          sample_launch(plan.program->outputs[0], plan.target,
                        {logits, parts.sample_rows, parts.tokens, parts.sequence_table,
                         parts.scores, outbox(), &stop(), status(), as_pointer(condition)});
      sampler_ = function_for(launch, resources.residency);
      const KernelParameters parameters(launch, sampler_.get(), locate);
      return to.add(closing_a_loop(kernel_node(launch, parameters, plan.target)), after);
    };
    ExplicitGraph::Conditional loop = graph.add_conditional(CU_GRAPH_COND_TYPE_WHILE, condition, 1,
                                                            {add_sampler(graph, nullptr, {})});
    ExplicitGraph& body = loop.bodies[0];
    Emitted step = emit_plan(resources, plan, 0, plan.nodes.size(), locate, body, {});
    step_functions_ = std::move(step.functions);
    add_sampler(body, parts.ports.outputs[0], step.last);
    executable_.emplace(graph);
  }

  ~WhileGraph() override {
    const OnGpu current(resources_.residency.device);
    executable_.reset();
    shared_ = {};
  }

  // Its ports were fixed when it was made.
  void enqueue(const Ports& /*ports*/, void* stream) override {
    taken_.assign(rows_, 0);
    stop() = 0;
    executable_->launch(static_cast<CUstream>(stream));
  }

  void follow(const Deliver& deliver) override {
    try {
      take_all(deliver);
    } catch (...) {  // the next launch must not find this one's tokens
      stop() = 1;
      take_all([](int64_t /*row*/, int32_t /*token*/) { return false; });
      throw;
    }
  }

 private:
  void take_all(const Deliver& deliver) {
    constexpr int kLooksPerQuery = 16;
    for (bool has_ended = false; !has_ended;) {
      has_ended = is_idle();
      for (int look = 0; look < (has_ended ? 1 : kLooksPerQuery); ++look) {
        while (take_round(deliver)) {
        }
        std::this_thread::yield();
      }
    }
  }

  volatile int32_t* outbox() const { return static_cast<int32_t*>(static_cast<void*>(shared_)); }
  volatile int32_t& stop() const { return outbox()[words_]; }
  volatile uint32_t* status() const {
    return static_cast<uint32_t*>(as_pointer(resources_.memory.status_word));
  }

  bool is_idle() const {
    const OnGpu current(resources_.residency.device);
    return RP_DRIVER(cuStreamQuery)(resources_.stream) != CUDA_ERROR_NOT_READY;
  }

  /// Takes each row's next token, and leaves its place empty for the next launch. Returns whether
  /// there was any.
  bool take_round(const Deliver& deliver) {
    bool found = false;
    for (int64_t row = 0; row < rows_; ++row) {
      volatile int32_t& place = outbox()[taken_[row] * rows_ + row];
      const int32_t token = place;
      if (token == kNotSampled) continue;
      std::atomic_thread_fence(std::memory_order_acquire);
      place = kNotSampled;
      ++taken_[row];
      found = true;
      // Only the first row's sampler looks for a fault. Sound tokens that go too are made again.
      if (row > 0 && *status() != 0) continue;
      if (!deliver(row, token)) stop() = 1;
    }
    return found;
  }

  ExecutorResources resources_;
  int64_t rows_, words_;
  Dims taken_;           // for each row, how many tokens of this launch
  Owned<void*> shared_;  // the outbox, then the stop flag
  Function sampler_;
  std::vector<Function> step_functions_;
  std::optional<ExecutableGraph> executable_;
};

}  // namespace

}  // namespace cuda

std::unique_ptr<DecodeLoop> make_decode_loop(const Replay& step, const DecodeLoopParts& parts) {
  const auto& graph = static_cast<const cuda::GraphReplay&>(step);
  const cuda::OnGpu current(graph.resources().residency.device);
  std::unique_ptr<DecodeLoop> loop;
  cuda::retry_broken_captures(
      [&] { loop = std::make_unique<cuda::WhileGraph>(graph.resources(), graph.plan(), parts); });
  return loop;
}

}  // namespace reprise
