// The CPU device runs the same fused steps, in the same arena, as a GPU would.
#include <algorithm>
#include <cstring>
#include <future>
#include <numeric>
#include <random>
#include <utility>

#include "graphs/device.h"
#include "graphs/resident_constants.h"
#include "ops/primitives/control/steps.h"
#include "ops/primitives/cpu.h"
#include "runtime/devices/processor.h"
#include "runtime/support/interruption.h"

namespace reprise {
namespace {

class CpuDevice final : public Device {
 public:
  explicit CpuDevice(bool self_check) : self_check(self_check) {
    label = "cpu";
    name = Processor::cpu().name;
    pool = Processor::cpu().make_pool({});
  }

  void prepare(const Plan& plan) override {
    read_mapped(mapped_files, [&] {
      for (const ConstantPtr& constant : plan.constants()) {
        check_interruption();
        address_of(constant);
      }
    });
  }
  void release_constants() override { constants_.sweep(); }

  std::byte* address_of(const ConstantPtr& constant) {
    const std::scoped_lock lock(making_mutex_);
    if (std::byte* known = constants_.find(*constant)) return known;
    Keepsake charge = pool->charge(constant->bytes());  // it may be read in place from the file
    const auto made =
        std::make_shared<std::pair<Keepsake, Tensor>>(std::move(charge), constant->make());
    constants_.add(constant, {made, made->second.data()}, constant->bytes());
    ++counters.allocations;
    return made->second.data();
  }

  std::unique_ptr<Executor> make_executor() override;
  void copy(void* to, const void* from, size_t bytes) override { std::memcpy(to, from, bytes); }
  uint64_t memory_growth() override { return 0; }
  std::string software() override { return ""; }

  const bool self_check;

 private:
  std::mutex making_mutex_;
  ResidentConstants constants_{counters};
};

struct CpuReplay : Replay {
  std::shared_ptr<const Plan> plan;
  size_t node_count = 0;
  std::vector<std::byte*> constants;  // for each buffer
};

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
  explicit CpuExecutor(CpuDevice& device) : device_(device) {}
  ~CpuExecutor() override {
    if (result_.valid()) result_.wait();
    device_.counters.arena_bytes -= arena_bytes_;
  }

  std::unique_ptr<Replay> build(std::shared_ptr<const Plan> plan, size_t node_count) override {
    if (plan->arena_bytes > arena_bytes_) {
      arena_ = device_.allocate(plan->arena_bytes);
      device_.counters.arena_bytes +=
          plan->arena_bytes - std::exchange(arena_bytes_, plan->arena_bytes);
      ++device_.counters.allocations;
    }
    auto replay = std::make_unique<CpuReplay>();
    replay->constants.resize(plan->buffers.size());
    for (const Step& step : plan->program->steps) {
      for (const Operand& input : step.inputs) {
        if (const ConstantPtr& constant = plan->buffers[input.buffer].constant)
          replay->constants[input.buffer] = device_.address_of(constant);
      }
    }
    replay->plan = std::move(plan);
    replay->node_count = node_count;
    return replay;
  }

  void begin(void* stream, bool blocking) override {
    require(stream == nullptr, Status::kInvalidArgument, "the CPU device has no streams");
    blocking_ = blocking;
    queue_.clear();
  }
  void copy(void* to, const void* from, size_t bytes) override {
    queue_.emplace_back([=] { std::memcpy(to, from, bytes); });
  }
  void launch(Replay& replay, const Ports& ports) override {
    queue_.emplace_back([this, &replay, ports] {
      const auto work = [&] { run(static_cast<CpuReplay&>(replay), ports); };
      read_mapped(device_.mapped_files, std::cref(work));
    });
  }
  void end() override {
    result_ = std::async(blocking_ ? std::launch::deferred : std::launch::async, [this] {
      for (const auto& work : queue_) work();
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
    device_.counters.arena_bytes -= std::exchange(arena_bytes_, 0);
  }
  void set_stop(bool stop) override { stop_ = stop; }

 private:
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
    if (device_.self_check) {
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
        const bool is_dead = device_.self_check && --reads_left[input.buffer] == 0 &&
                             plan.offsets[input.buffer] >= 0;
        if (is_dead) std::memset(address(input.buffer), 0xff, plan.bytes[input.buffer]);
      }
    }
  }

  CpuDevice& device_;
  std::shared_ptr<std::byte> arena_;
  int64_t arena_bytes_ = 0;
  bool blocking_ = true;
  std::atomic<bool> stop_ = false;
  std::vector<std::function<void()>> queue_;
  std::future<void> result_;
  std::mt19937 random_;
};

std::unique_ptr<Executor> CpuDevice::make_executor() {
  return std::make_unique<CpuExecutor>(*this);
}

}  // namespace

std::unique_ptr<Device> open_cpu_device(bool self_check) {
  return std::make_unique<CpuDevice>(self_check);
}

}  // namespace reprise
