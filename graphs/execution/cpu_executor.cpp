// The CPU device runs the same fused steps, in the same arena, as a GPU would.
#include <algorithm>
#include <cstring>
#include <future>
#include <numeric>
#include <random>
#include <utility>

#include "graphs/execution/executor.h"
#include "ops/primitives/control/steps.h"
#include "ops/primitives/cpu.h"

namespace reprise {
namespace {

std::vector<int> random_order(const Plan& plan, size_t count, std::mt19937& random) {
  std::vector<std::vector<int>> followers(count);
  std::vector<size_t> waiting_for(count);
  std::vector<int> ready;
  std::vector<int> order;
  for (int node = 0; node < static_cast<int>(count); ++node) {
    for (const int earlier : plan.nodes[node].after) followers[earlier].push_back(node);
    waiting_for[node] = plan.nodes[node].after.size();
    if (waiting_for[node] == 0) ready.push_back(node);
  }
  while (!ready.empty()) {
    std::swap(ready[random() % ready.size()], ready.back());
    order.push_back(ready.back());
    ready.pop_back();
    for (const int follower : followers[order.back()]) {
      if (--waiting_for[follower] == 0) ready.push_back(follower);
    }
  }
  return order;
}

/// For each buffer, how often it is read. It is -1 for one that lasts beyond a Control step, whose
/// reads may repeat or never come.
std::map<int, int> count_reads(const Program& program) {
  std::map<int, int> reads;
  std::set<int> recent;  // written since the last Control step
  for (const Step& step : program.steps) {
    if (control_of(step) != nullptr) recent.clear();
    for (const Operand& input : step.inputs) {
      int& count = reads[input.buffer];
      count = recent.contains(input.buffer) && count >= 0 ? count + 1 : -1;
    }
    for (const Operand& output : step.outputs) {
      if (control_of(step) == nullptr) recent.insert(output.buffer);
      if (control_of(step) != nullptr) reads[output.buffer] = -1;
    }
  }
  return reads;
}

class CpuExecutor final : public Executor {
 public:
  CpuExecutor(Residency& residency, bool self_check)
      : residency_(residency), self_check_(self_check) {}
  ~CpuExecutor() override {
    if (result_.valid()) result_.wait();
    residency_.arena_bytes -= arena_bytes_;
  }

  std::unique_ptr<Replay> build(std::shared_ptr<const Plan> plan, size_t node_count,
                                Sizes /*sizes*/) override {
    if (plan->arena_bytes > arena_bytes_) {
      arena_ = residency_.pool->allocate(plan->arena_bytes);
      residency_.arena_bytes += plan->arena_bytes - std::exchange(arena_bytes_, plan->arena_bytes);
      ++residency_.allocations;
    }
    return std::make_unique<CpuReplay>(*this, std::move(plan), node_count);
  }

  void launch(Replay& replay, const Io& io, void* stream, Wait when) override {
    require(stream == nullptr, Status::kInvalidArgument, "the CPU device has no streams");
    const std::launch policy = when == Wait::kAtOnce ? std::launch::deferred : std::launch::async;
    result_ = std::async(policy, [this, &replay, io] {
      for (const Copy& copy : io.copies_in) std::memcpy(copy.to, copy.from, copy.bytes);
      const auto work = [&] { replay.enqueue(io.ports, nullptr); };
      read_mapped(residency_.mapped_files, std::cref(work));
      for (const Copy& copy : io.copies_out) std::memcpy(copy.to, copy.from, copy.bytes);
    });
  }

  bool is_done() override {
    return result_.wait_for(std::chrono::seconds(0)) != std::future_status::timeout;
  }
  void wait() override {
    if (result_.valid()) result_.get();
  }
  std::byte* arena() override { return arena_.get(); }
  void release_arena() override {
    arena_.reset();
    residency_.arena_bytes -= std::exchange(arena_bytes_, 0);
  }
  void set_stop(bool stop) override { stop_ = stop; }

 private:
  struct CpuReplay final : Replay {
    CpuReplay(CpuExecutor& executor, std::shared_ptr<const Plan> plan, size_t node_count)
        : executor(executor), plan(std::move(plan)), node_count(node_count) {
      for (const Buffer& buffer : this->plan->buffers)
        constants.push_back(buffer.constant ? executor.residency_.address_of(*buffer.constant)
                                            : nullptr);
    }
    void enqueue(const Ports& ports, void* /*stream*/) override { executor.run(*this, ports); }

    CpuExecutor& executor;
    std::shared_ptr<const Plan> plan;
    size_t node_count;
    std::vector<std::byte*> constants;  // for each buffer
  };

  void run(const CpuReplay& replay, const Ports& ports) {
    const Plan& plan = *replay.plan;
    const Flow::Addresses address = [&](int buffer) {
      if (plan.offsets[buffer] >= 0) return arena_.get() + plan.offsets[buffer];
      return plan.buffers[buffer].is_callers()
                 ? static_cast<std::byte*>(ports.of(plan.buffers[buffer]))
                 : replay.constants[buffer];
    };
    std::vector<int> order(replay.node_count);
    std::iota(order.begin(), order.end(), 0);
    std::map<int, int> reads_left;
    if (self_check_) {
      order = random_order(plan, replay.node_count, random_);
      reads_left = count_reads(*plan.program);
    }
    // A node is a step here, and in any order a Control step keeps its place.
    const std::vector<Step>& steps = plan.program->steps;
    const Flow flow(steps, static_cast<int>(replay.node_count));
    for (int place = 0; place < std::ssize(order);) {
      require(!stop_, Status::kCancelled, "the work was cut short");
      const int number = order[place];
      try {
        run_on_cpu(steps[number], plan.symbols, address);
      } catch (const Error& error) {
        if (error.status() != Status::kBadRequest) throw;
        throw StepError(number, error.what());
      }
      place = flow.after(place, address);
      for (const Operand& input : steps[number].inputs) {
        const bool is_dead =
            self_check_ && --reads_left[input.buffer] == 0 && plan.offsets[input.buffer] >= 0;
        if (is_dead) std::memset(address(input.buffer), 0xff, plan.bytes[input.buffer]);
      }
    }
  }

  Residency& residency_;
  bool self_check_;
  std::shared_ptr<std::byte> arena_;
  int64_t arena_bytes_ = 0;
  std::atomic<bool> stop_ = false;
  std::future<void> result_;
  std::mt19937 random_;
};

}  // namespace

std::unique_ptr<Executor> make_cpu_executor(Residency& residency, bool self_check) {
  return std::make_unique<CpuExecutor>(residency, self_check);
}

}  // namespace reprise
