#include "graphs/token_loop.h"

#include <algorithm>
#include <thread>

#include "graphs/cuda/graph.h"
#include "ops/primitives/sample/cuda.h"
#include "runtime/cuda/capture.h"

namespace reprise {
namespace cuda {
namespace {

class WhileGraph final : public TokenLoop {
 public:
  WhileGraph(const Workplace& workplace, const Plan& plan, const TokenLoopParts& parts)
      : workplace_(workplace),
        rows_(plan.program->outputs[0].dim(0).hint()),
        words_((parts.most_draws + 1) * rows_),
        shared_(allocate_mapped((words_ + 1) * sizeof(int32_t))) {
    std::fill_n(outbox(), words_, kNotDrawn);

    const PlanAddresses addresses(workplace, plan);
    const Locator locate = addresses.locator(parts.ports);
    ExplicitGraph graph;
    const Condition condition = graph.make_condition(1);
    const auto add_draw = [&](ExplicitGraph& to, const void* logits, const Nodes& after) {
      const KernelLaunch launch = draw_launch(
          plan.program->outputs[0], plan.target,
          {logits, parts.draws, parts.tokens, parts.places, parts.scores, outbox(), &stop(),
           static_cast<uint32_t*>(as_pointer(workplace.status_word)), as_pointer(condition)});
      draw_ = workplace.gpu.function(launch);
      const KernelParameters parameters(launch, draw_.get(), locate);
      return to.add(closing_a_loop(kernel_node(launch, parameters, plan.target)), after);
    };
    ExplicitGraph::Conditional loop = graph.add_while(condition, {add_draw(graph, nullptr, {})});
    ExplicitGraph& body = loop.bodies[0];
    Emitted step = emit_plan(workplace, plan, plan.nodes.size(), locate, body, {});
    step_functions_ = std::move(step.functions);
    add_draw(body, parts.ports.outputs[0], step.last);
    executable_.emplace(graph);
  }

  ~WhileGraph() override {
    const Context::Scope scope(workplace_.gpu.context());
    executable_.reset();
    shared_ = {};
  }

  void run(const Deliver& deliver) override {
    Dims taken(rows_);
    stop() = 0;
    {
      const Context::Scope scope(workplace_.gpu.context());
      executable_->launch(workplace_.stream);
    }
    try {
      follow(taken, deliver);
    } catch (...) {  // the next run must not find this one's tokens
      stop() = 1;
      follow(taken, [](int64_t /*row*/, int32_t /*token*/) { return false; });
      throw;
    }
  }

 private:
  void follow(Dims& taken, const Deliver& deliver) const {
    constexpr int kLooksPerQuery = 16;
    for (bool has_ended = false; !has_ended;) {
      has_ended = is_idle();
      for (int look = 0; look < (has_ended ? 1 : kLooksPerQuery); ++look) {
        while (take_round(taken, deliver)) {
        }
        std::this_thread::yield();
      }
    }
  }

  volatile int32_t* outbox() const { return static_cast<int32_t*>(static_cast<void*>(shared_)); }
  volatile int32_t& stop() const { return outbox()[words_]; }

  bool is_idle() const {
    const Context::Scope scope(workplace_.gpu.context());
    return RP_DRIVER(cuStreamQuery)(workplace_.stream) != CUDA_ERROR_NOT_READY;
  }

  /// Takes each row's next token, and leaves its place empty for the next run. Returns whether
  /// there was any.
  bool take_round(Dims& taken, const Deliver& deliver) const {
    bool found = false;
    for (int64_t row = 0; row < rows_; ++row) {
      volatile int32_t& place = outbox()[taken[row] * rows_ + row];
      const int32_t token = place;
      if (token == kNotDrawn) continue;
      std::atomic_thread_fence(std::memory_order_acquire);
      place = kNotDrawn;
      ++taken[row];
      found = true;
      if (!deliver(row, token)) stop() = 1;
    }
    return found;
  }

  Workplace workplace_;
  int64_t rows_, words_;
  Owned<void*> shared_;  // the outbox, then the stop flag
  Function draw_;
  std::vector<Function> step_functions_;
  std::optional<ExecutableGraph> executable_;
};

}  // namespace

}  // namespace cuda

std::unique_ptr<TokenLoop> make_token_loop(const Replay& step, const TokenLoopParts& parts) {
  const auto& graph = static_cast<const cuda::GraphReplay&>(step);
  const cuda::Context::Scope scope(graph.workplace().gpu.context());
  std::unique_ptr<TokenLoop> loop;
  cuda::retry_broken_captures(
      [&] { loop = std::make_unique<cuda::WhileGraph>(graph.workplace(), graph.plan(), parts); });
  return loop;
}

}  // namespace reprise
