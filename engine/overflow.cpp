// What follows when an operand is too large for the precision fp16: its products are lowered again
// in float32, and the stage runs once more.
#include <algorithm>

#include "engine/runner.h"
#include "ops/primitives/cpu.h"
#include "runtime/support/log.h"

namespace reprise {
namespace {

/// The nodes of the step, and of those that read its float16 results. Several products may share
/// one cast, which covers only the first.
std::set<int> nodes_around(const Program& program, const Step& step) {
  std::set<int> nodes(step.nodes.begin(), step.nodes.end());
  const auto is_result = [&](const Operand& x) {
    return x.dtype == DType::kFloat16 &&
           std::ranges::count(step.outputs, x.buffer, &Operand::buffer) > 0;
  };
  for (const Step& reader : program.steps) {
    if (std::ranges::any_of(reader.inputs, is_result))
      nodes.insert(reader.nodes.begin(), reader.nodes.end());
  }
  return nodes;
}

/// The variant that now serves the request of `graph`. Since the caller's shapes need not outlive
/// the submission, and nor need the values that steer, they are taken from the graph.
std::shared_ptr<Variant> current_variant(Model& model, Request request, const SizedGraph& graph) {
  std::span<const int64_t> symbols = graph.symbols;
  for (InputView& input : request.inputs) {
    input.shape = symbols.first(input.shape.size());
    symbols = symbols.subspan(input.shape.size());
  }
  for (const auto& [port, values] : graph.variant->steering) {
    request.inputs[port].data = values.data();
    request.inputs[port].on_device = false;
  }
  return model.variant_for(request, graph.variant->previous.get(),
                           {symbols.begin(), symbols.end()});
}

}  // namespace

void Model::widen(const Program& program, std::optional<int> step) {
  std::set<int> nodes;
  if (step) nodes = nodes_around(program, program.steps.at(*step));
  for (int node = 0; !step && node < std::ssize(file_.nodes); ++node) nodes.insert(node);
  const std::scoped_lock lock(lowering_mutex_);
  if (!float16_range_.add_overflowed(nodes)) return;
  variants_.clear();
  log(LogLevel::kInfo, "a value is too large for float16, so {} runs in float32",
      step && !nodes.empty() ? text("the part at node '{}'", file_.nodes[*nodes.rbegin()].name)
                             : "the whole model");
}

bool Runner::repeat_wider(const Entry& entry, const StepError& error, int repeats) {
  constexpr int kMostRepeats = 8;  // each lowers the model, so the last one widens all of it
  if (error.what() != std::string_view(reprise::describe(kOverflow)) || repeats == kMostRepeats)
    return false;
  if (watchdog_) watchdog_->pause();
  model_->widen(*entry.plan->program,
                repeats + 1 < kMostRepeats ? std::optional(error.step) : std::nullopt);
  SizedGraph wider{current_variant(*model_, request_, entry), entry.symbols};
  wider.build_best(*model_, *executor_);
  SizedGraph& graph =
      *std::ranges::find(entries_, &entry, [](const Entry& known) { return &known; });
  std::swap(graph, wider);
  if (can_repeat_) launch(entry, nullptr, true);
  return can_repeat_;
}

}  // namespace reprise
