// What follows when an operand is too large for the precision fp16: its GEMMs are lowered again in
// float32, and the stage runs once more.
#include <algorithm>

#include "engine/runner/runner.h"
#include "ops/primitives/cpu.h"
#include "runtime/support/log.h"

namespace reprise {
namespace {

/// The nodes of the step, and of those that read its float16 results. Several GEMMs may share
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

/// The variant that now serves the request of `executable`. The caller's shapes and shape inputs
/// need not outlive the submission, so they are taken from there.
std::shared_ptr<Variant> current_variant(Model& model, Request request,
                                         const Executable& executable) {
  const bool is_packed = executable.variant->is_packed;
  request.inputs.resize(executable.variant->ranks.size());
  std::span<const int64_t> symbols = executable.symbols;
  for (InputView& input : request.inputs) {
    input.shape = symbols.first(input.shape.size());
    symbols = symbols.subspan(input.shape.size());
  }
  for (const auto& [port, values] : executable.variant->shape_inputs) {
    request.inputs[port].data = values.data();
    request.inputs[port].on_device = false;
  }
  const Dims data_sizes = is_packed ? Dims() : Dims(symbols.begin(), symbols.end());
  std::shared_ptr<Variant> variant =
      model.variant_for(request, executable.variant->previous.get(), data_sizes);
  const std::optional<Packing>& packing = variant->packing;
  return is_packed && packing && packing->variant->guards.hold(executable.symbols)
             ? packing->variant
             : variant;
}

}  // namespace

void Model::keep_in_float32(const Program& program, std::optional<int> step) {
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

bool Runner::repeat_in_float32(Executable& executable, const StepError& error, int repeats) {
  constexpr int kMostRepeats = 8;  // each lowers the model, so the last one takes all of it
  const bool is_overflow = std::string_view(error.what()).starts_with(reprise::describe(kOverflow));
  // The model would remember, and that would change the bits of other requests.
  if (!is_overflow || repeats == kMostRepeats || model_->options().deterministic) return false;
  if (watchdog_) watchdog_->pause();
  model_->keep_in_float32(*executable.plan->program,
                          repeats + 1 < kMostRepeats ? std::optional(error.step) : std::nullopt);
  executable.rebuild_from(current_variant(*model_, request_, executable));
  io_.copies_in.clear();  // they have arrived, and an output may since have replaced their source
  if (can_repeat_) launch(executable, nullptr, true);
  return can_repeat_;
}

}  // namespace reprise
