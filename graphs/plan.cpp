#include "graphs/plan.h"

#include <algorithm>

#include "graphs/early_starts.h"
#include "ops/codegen/library_call.h"
#include "ops/external/candidates.h"
#include "ops/ir/registry.h"
#include "ops/primitives/control/steps.h"
#include "ops/primitives/map/cuda.h"
#include "runtime/files/bus_errors.h"
#include "runtime/support/interruption.h"
#include "runtime/support/text.h"

namespace reprise {
namespace {

/// Builds the candidate on scratch copies of any buffers that are the caller's.
std::vector<Launch> build_apart_from_caller(const Problem& problem, const Candidate& candidate) {
  Step step = problem.step;
  std::vector<Launch> launches;
  std::vector<Launch> copies_out;
  std::map<int, int> stand_ins;
  const auto divert = [&](Operand& operand, bool is_written) {
    const Buffer buffer = problem.buffers[operand.buffer];
    if (!buffer.is_callers()) return;
    if (!stand_ins.contains(operand.buffer)) {
      const Operand theirs = Operand::dense(buffer.type, operand.buffer);
      const Operand ours = problem.scratch(buffer.type);
      is_written ? copies_out.push_back(copy_launch(problem, ours, theirs))
                 : launches.push_back(copy_launch(problem, theirs, ours));
      stand_ins[operand.buffer] = ours.buffer;
    }
    operand.buffer = stand_ins[operand.buffer];
  };
  for (Operand& input : step.inputs) divert(input, false);
  for (Operand& output : step.outputs) {
    if (fills_buffer(problem, output)) divert(output, true);  // else a map of ours stores it
  }
  std::ranges::move(candidate.build(problem.with_step(step)), std::back_inserter(launches));
  std::ranges::move(copies_out, std::back_inserter(launches));
  return launches;
}

class Planner {
 public:
  Planner(Plan& plan, const Chooser& choose)
      : plan_(plan),
        steps_(plan.program->steps),
        choose_(choose),
        last_use_(last_uses(*plan.program)),
        weights_(steps_.size(), Address::kNowhere),
        expiring_(steps_.size()),
        guards_(plan.symbols) {
    measure_new_buffers();
  }

  void run() {
    for (int number = 0; number < std::ssize(steps_); ++number) {
      check_interruption();
      const auto first_scratch = static_cast<int>(plan_.buffers.size());
      std::vector<Launch> launches = launches_for(number);
      measure_new_buffers();
      std::vector<int> written;
      for (const Operand& output : steps_[number].outputs) written.push_back(output.buffer);
      weights_[number] = weights_of(steps_[number]);
      for (int added = first_scratch; added < std::ssize(plan_.buffers); ++added) {
        if (plan_.buffers[added].constant) {
          weights_[number] = added;
        } else {
          written.push_back(added);
        }
      }
      add_nodes(number, std::move(launches), written);
    }
    aim_prefetches();
    start_gemms_early(plan_);
    for (const int buffer : long_lived_) plan_.offsets[buffer] += brief_.size();
    plan_.arena_bytes = brief_.size() + lasting_.size();
    if (can_resize()) describe_resizing();
  }

 private:
  std::vector<Launch> launches_for(int number) {
    const Step& step = steps_[number];
    if (plan_.target.is_cpu()) return {{"cpu", registry().schema(step.attributes).name}};
    const Problem problem{step, number, plan_.symbols, plan_.target, plan_.buffers, guards_};
    const std::vector<Candidate> candidates = candidates_for(problem);
    const Candidate& chosen = candidates.at(choose_(problem, candidates));
    plan_.choices.push_back(chosen.name());
    return chosen.calls_library ? build_apart_from_caller(problem, chosen) : chosen.build(problem);
  }

  /// At other sizes a library is called directly, which a conditional node's body cannot do. Only
  /// cuBLASLt takes new sizes quickly enough for that.
  bool can_resize() const {
    int regions_end = 0;
    return !plan_.target.is_cpu() && std::ranges::all_of(plan_.nodes, [&](const Plan::Node& node) {
      const auto& work = node.launch.work;
      if (std::holds_alternative<LtMatmul>(work)) return node.step >= regions_end;
      if (node.step >= regions_end && begins_regions(control_of(steps_[node.step])))
        regions_end = step_after(steps_, node.step);
      return std::holds_alternative<KernelLaunch>(work) || std::holds_alternative<CpuLaunch>(work);
    });
  }

  void describe_resizing() {
    Shape bytes;
    for (const Buffer& buffer : plan_.buffers) bytes.push_back(buffer.bytes());
    std::ranges::stable_sort(lifetimes_, {},
                             [&](const Lifetime& life) { return plan_.offsets[life.buffer]; });
    plan_.resizing = {std::move(guards_), std::move(bytes), std::move(lifetimes_)};
  }

  int weights_of(const Step& step) const {
    const bool is_gemm = std::holds_alternative<Gemm>(step.attributes) ||
                         std::holds_alternative<Gemv>(step.attributes) ||
                         std::holds_alternative<Conv>(step.attributes);
    return is_gemm && plan_.buffers[step.inputs[1].buffer].constant ? step.inputs[1].buffer
                                                                    : Address::kNowhere;
  }

  void aim_prefetches() {
    for (Plan::Node& node : plan_.nodes) {
      auto* kernel = std::get_if<KernelLaunch>(&node.launch.work);
      if (kernel == nullptr || !kernel->prefetch_word) continue;
      const auto next = std::find_if(weights_.begin() + node.step + 1, weights_.end(),
                                     [](int buffer) { return buffer != Address::kNowhere; });
      if (next == weights_.end()) continue;
      kernel->words[*kernel->prefetch_word] = Address{*next};
      kernel->words[*kernel->prefetch_word + 1] = std::min(plan_.bytes[*next], kPrefetchedBytes);
    }
  }

  ArenaLayout& region_of(int buffer) { return long_lived_.contains(buffer) ? lasting_ : brief_; }

  void measure_new_buffers() {
    for (size_t index = plan_.bytes.size(); index < plan_.buffers.size(); ++index) {
      const Type& type = plan_.buffers[index].type;
      plan_.bytes.push_back(element_count(evaluate(type.shape, plan_.symbols)) *
                            size_of(type.dtype));
    }
    plan_.offsets.resize(plan_.buffers.size(), -1);
    last_use_.resize(plan_.buffers.size(), -1);
    users_.resize(plan_.buffers.size());
  }

  void add_nodes(int number, std::vector<Launch> launches, const std::vector<int>& written) {
    std::set<int> after;
    std::set<int> touched(written.begin(), written.end());
    for (const Operand& input : steps_[number].inputs) {
      const Buffer::Kind kind = plan_.buffers[input.buffer].kind;
      if (kind == Buffer::Kind::kInput || kind == Buffer::Kind::kConstant) continue;
      after.insert(users_[input.buffer].front());
      touched.insert(input.buffer);
    }
    for (const int buffer : written) {
      // A region's results and a concatenation have several writers, which keep their order.
      after.insert(users_[buffer].begin(), users_[buffer].end());
      users_[buffer].clear();
      if (plan_.buffers[buffer].kind != Buffer::Kind::kTemporary || plan_.offsets[buffer] >= 0)
        continue;
      if (last_use_[buffer] - number > kBriefSteps) long_lived_.insert(buffer);
      lifetimes_.push_back({buffer, number, std::max(last_use_[buffer], number)});
      expiring_[lifetimes_.back().last_step].push_back(buffer);
      const auto place = region_of(buffer).place(buffer, plan_.bytes[buffer]);
      plan_.offsets[buffer] = place.offset;
      for (const int evicted : place.evicted) {
        const std::vector<int>& users = users_[evicted];  // its readers already follow its writer
        after.insert(users.begin() + (users.size() > 1 ? 1 : 0), users.end());
      }
    }
    order_around_control(number, after);
    for (Launch& launch : launches) {
      plan_.nodes.push_back({number, std::move(launch), {after.begin(), after.end()}});
      after = {static_cast<int>(plan_.nodes.size()) - 1};
    }
    loose_ends_.insert(*after.begin());
    for (const int buffer : touched) users_[buffer].push_back(*after.begin());
    for (const int buffer : expiring_[number]) region_of(buffer).free(plan_.offsets[buffer]);
  }

  /// No node passes a Control step, either way.
  void order_around_control(int number, std::set<int>& after) {
    after.erase(after.begin(), after.lower_bound(last_control_));
    if (control_of(steps_[number]) != nullptr) after = loose_ends_;
    if (after.empty() && last_control_ >= 0) after = {last_control_};
    for (const int node : after) loose_ends_.erase(node);
    if (control_of(steps_[number]) != nullptr) last_control_ = static_cast<int>(plan_.nodes.size());
  }

  Plan& plan_;
  const std::vector<Step>& steps_;
  const Chooser& choose_;
  std::vector<int> last_use_;
  std::vector<int> weights_;  // for each GEMM step, the buffer that it reads them from
  std::vector<std::vector<int>> expiring_;  // for each step, the buffers that end with it
  std::set<int> loose_ends_;                // the nodes that none follows yet
  int last_control_ = -1;                   // node
  std::vector<std::vector<int>>
      users_;  // for each buffer: the node that writes it, then its readers
  // A buffer that lasts, such as a mask, would split the room that the brief ones keep reusing.
  static constexpr int kBriefSteps = 24;
  std::set<int> long_lived_;
  ArenaLayout brief_, lasting_;
  std::vector<Lifetime> lifetimes_;
  Guards guards_;
};

std::string dims_text(const Type& type, Symbols symbols) {
  return join(evaluate(type.shape, symbols), "x");
}

}  // namespace

Plan make_plan(std::shared_ptr<const Program> program, Dims symbols, const Target& target,
               const Chooser& choose) {
  if (target.is_cpu() && program->on_cpu) program = program->on_cpu;
  Plan plan;
  plan.symbols = std::move(symbols);
  plan.program = program;
  plan.target = target;
  plan.buffers = program->buffers;
  if (!target.is_cpu()) BusErrorShield::install_handler();  // the choice of a split reads weights
  Planner(plan, choose).run();
  return plan;
}

std::optional<Sizing> Plan::resized(Symbols other) const {
  constexpr int64_t kMostBytes = int64_t{1} << 40;  // past any card's memory, and no sum overflows
  if (!resizing || !resizing->guards.hold(other)) return std::nullopt;
  Sizing sizing{{other.begin(), other.end()}, evaluate(resizing->bytes, other), offsets};
  if (std::ranges::any_of(sizing.bytes, [](int64_t size) { return size > kMostBytes; }))
    return std::nullopt;
  sizing.arena_bytes = stack_buffers(resizing->lifetimes, sizing.bytes, sizing.offsets);
  return sizing;
}

double Plan::activation_bytes(Symbols other) const {
  double sum = 0;
  for (const Size& size : std::span(resizing.value().bytes).first(program->buffers.size()))
    sum += size.is_constant() ? 0 : static_cast<double>(size.evaluate(other));
  return sum;
}

std::vector<const KernelSource*> Plan::kernel_sources() const {
  std::vector<const KernelSource*> sources;
  for (const Node& node : nodes) {
    if (const auto* kernel = std::get_if<KernelLaunch>(&node.launch.work))
      sources.push_back(&kernel->source);
  }
  return sources;
}

std::vector<ConstantPtr> Plan::constants() const {
  std::vector<ConstantPtr> result;
  std::set<const Constant*> seen;
  const auto add = [&](int buffer) {
    const ConstantPtr& constant = buffers[buffer].constant;
    if (constant && seen.insert(constant.get()).second) result.push_back(constant);
  };
  for (const Node& node : nodes) {
    if (const auto* kernel = std::get_if<KernelLaunch>(&node.launch.work)) {
      std::ranges::for_each(buffers_of(*kernel), add);
    } else {
      std::ranges::for_each(program->steps[node.step].inputs, add, &Operand::buffer);
    }
  }
  return result;
}

std::vector<int> buffers_of(const KernelLaunch& launch) {
  std::vector<int> buffers;
  for (const Word& word : launch.words) {
    if (const auto* address = std::get_if<Address>(&word);
        address != nullptr && address->buffer >= 0)
      buffers.push_back(address->buffer);
  }
  for (const TensorMap& map : launch.tensor_maps) buffers.push_back(map.address.buffer);
  return buffers;
}

std::string problem_key(const Step& step, Symbols symbols) {
  Attributes attributes = step.attributes;
  for_each_size(attributes, [&](Size& size) { size = size.evaluate(symbols); });
  std::string key = to_string(attributes);
  for (const Operand& x : step.inputs)
    key += text(" {}{}{}", x.dtype, evaluate(x.shape, symbols), evaluate(x.strides, symbols));
  return key;
}

std::string describe_sizes(const Step& step, Symbols symbols) {
  const Operand& out = step.outputs[0];
  std::string result = text("{} {}", out.dtype, dims_text(out, symbols));
  if (std::holds_alternative<Gemm>(step.attributes) ||
      std::holds_alternative<Gemv>(step.attributes))
    return text("{} depth {}", result, step.inputs[0].dim(-1).evaluate(symbols));
  if (const auto* conv = std::get_if<Conv>(&step.attributes))
    return text("{} filters {} stride {}", result, dims_text(step.inputs[1], symbols),
                join(conv->strides, "x"));
  if (std::holds_alternative<Attention>(step.attributes))
    return text("{} keys {}", result, step.inputs[1].dim(2).evaluate(symbols));
  return result;
}

}  // namespace reprise
