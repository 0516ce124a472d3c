#include "engine/tools/reports.h"

#include <nlohmann/json.hpp>

#include "engine/tools/timing.h"
#include "engine/tools/tuner.h"
#include "loaders/onnx/host_nodes.h"
#include "ops/ir/registry.h"

namespace reprise {
namespace {

using Json = nlohmann::ordered_json;

// Names from a file need not be UTF-8.
std::string dumped(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

Json ports_json(const std::vector<Port>& ports) {
  constexpr std::array kKinds{"tensor", "sequence", "map", "sequence_of_maps"};
  Json all = Json::array();
  for (const Port& port : ports) {
    Json shape = port.dims ? Json::array() : Json();
    for (const int64_t dim : port.dims.value_or(Dims{}))
      shape.push_back(dim >= 0 ? Json(dim) : Json(port.dim_names[shape.size()]));
    all.push_back({{"name", port.name},
                   {"dtype", port.dtype ? to_string(*port.dtype) : "undefined"},
                   {"shape", shape},
                   {"kind", kKinds.at(static_cast<size_t>(port.kind))},
                   {"optional", port.is_optional}});
    if (port.key_dtype) all.back()["key_dtype"] = to_string(*port.key_dtype);
  }
  return all;
}

Target parse_target(const std::string& name, Model& model) {
  const Target& own = model.residency().target;
  if (name.empty()) return own;
  if (name == "cpu") return {};
  const std::optional<ArchSpec> spec = parse_architecture(name);
  if (!spec) {
    fail(Status::kInvalidArgument, "the target must be cpu, or sm_{} or later, not '{}'",
         kOldestArchitecture, name);
  }
  if (spec->architecture == own.architecture) return own;
  return {model.options().usable_part(*spec), own.external};
}

/// The plans of a request's stages, as one.
class PlanReport {
 public:
  explicit PlanReport(const Model& model) : model_(model) {}

  /// `times` has the time up to each launch, if they were timed.
  void add(const Plan& plan, std::span<const double> times = {}) {
    const size_t first = launches_.size();
    double so_far = 0;
    for (const Plan::Node& node : plan.nodes) {
      const Step& step = plan.program->steps[node.step];
      Json names = Json::array();
      for (const int index : step.nodes) names.push_back(model_.file().nodes[index].name);
      Json after = Json::array();
      for (const int earlier : node.after) after.push_back(first + earlier);
      Json launch{{"primitive", registry().schema(step.attributes).name},
                  {"backend", node.launch.backend},
                  {"kernel", node.launch.kernel},
                  {"detail", describe_sizes(step, plan.symbols)},
                  {"formula", to_string(step.attributes)},
                  {"nodes", names},
                  {"after", after},
                  {"stage", stages_}};
      if (!times.empty()) {
        const double time = times[launches_.size() - first];
        launch["us"] = time - std::exchange(so_far, time);
      }
      launches_.push_back(std::move(launch));
    }
    for (const ConstantPtr& constant : plan.constants()) {
      if (constants_.insert(constant).second) weight_bytes_ += constant->bytes();
    }
    target_ = plan.target.is_cpu() ? "cpu" : text("sm_{}", plan.target.architecture);
    arena_bytes_ = std::max(arena_bytes_, plan.arena_bytes);
    total_us += so_far;
    ++stages_;
  }

  Json json(bool is_complete) const {
    return {{"target", target_}, {"arena_bytes", arena_bytes_}, {"weight_bytes", weight_bytes_},
            {"stages", stages_}, {"complete", is_complete},     {"launches", launches_}};
  }

  double total_us = 0;

 private:
  const Model& model_;
  std::string target_;
  int64_t arena_bytes_ = 0, weight_bytes_ = 0;
  int stages_ = 0;
  std::set<ConstantPtr> constants_;
  Json launches_ = Json::array();
};

Json problem_json(const Plan& plan, const TunedProblem& problem) {
  Json candidates = Json::array();
  for (const TunedProblem::Trial& trial : problem.trials) {
    candidates.push_back({{"backend", trial.backend},
                          {"kernel", trial.kernel},
                          {"guess_rank", trial.guess_rank},
                          {"request_us", trial.us ? Json(*trial.us) : Json()},
                          {"rejected", trial.us ? Json() : Json(trial.rejection)}});
  }
  const Step& step = plan.program->steps[problem.steps[0]];
  return {{"primitive", registry().schema(step.attributes).name},
          {"detail", describe_sizes(step, plan.symbols)},
          {"formula", to_string(step.attributes)},
          {"count", problem.steps.size()},
          {"candidates", candidates}};
}

}  // namespace

std::string inspect_report(const OnnxModel& file) {
  std::map<std::string, int> operators;
  for (const Node& node : file.nodes) ++operators[node.operator_name()];
  Json unsupported = Json::array();
  for (const Unsupported& entry : file.unsupported) {
    unsupported.push_back({{"node", entry.node},
                           {"operator", entry.operator_name},
                           {"opset", entry.opset},
                           {"reason", entry.reason}});
  }
  Json on_host = Json::array();
  for (const Node* node : host_nodes(file))
    on_host.push_back({{"node", node->name}, {"operator", node->operator_name()}});
  int64_t weight_bytes = 0;
  for (const auto& [name, tensor] : file.initializers) weight_bytes += tensor.bytes();
  return dumped({{"ir_version", file.ir_version},
                 {"producer", file.producer},
                 {"opsets", file.opsets},
                 {"inputs", ports_json(file.inputs)},
                 {"overridable", ports_json(file.overridable)},
                 {"outputs", ports_json(file.outputs)},
                 {"operators", operators},
                 {"host_nodes", on_host},
                 {"unsupported", unsupported},
                 {"draws_random_numbers", file.draws_random_numbers},
                 {"weight_bytes", weight_bytes}});
}

std::string plan_report(Model& model, std::span<const InputView> inputs, const std::string& target,
                        bool compile) {
  Request request;
  request.assign(model.file(), inputs);
  const Target planned = parse_target(target, model);
  PlanReport report(model);
  const auto add_stage = [&](const Variant& variant, const Dims& symbols) {
    const Plan plan = model.best_plan(variant, symbols, planned);
    if (compile) model.residency().kernels.fill(plan.kernel_sources(), planned.architecture);
    report.add(plan);
  };
  if (const auto first = model.variant_for(request); !first->end || !request.has_all_data()) {
    const std::optional<Packing>& packing = first->packing;
    TokenSpans spans;
    const bool is_packed = packing && request.has_all_data() && !model.options().strict_shapes &&
                           spans.add_to(request, *packing, model.device(), planned.is_cpu()) &&
                           packing->variant->guards.hold(request.symbols());
    add_stage(is_packed ? *packing->variant : *first, request.symbols());
    Json json = report.json(!first->end);
    if (packing) json["padding_mask"] = request.inputs[packing->mask_port].name;
    return dumped(json);
  }
  Runner runner({std::shared_ptr<Model>(), &model});
  std::vector<Runner::Stage> passed;
  const Executable& last = runner.prepare(inputs, &passed);
  for (const Runner::Stage& stage : passed) add_stage(*stage.variant, stage.plan->symbols);
  add_stage(*last.variant, last.symbols);
  return dumped(report.json(true));
}

std::string profile_report(Runner& runner, std::span<const InputView> inputs) {
  PlanReport stages(runner.model());
  runner.experiment(inputs, [&](const Executable& executable, const Io& io) {
    stages.add(*executable.plan, time_prefixes(executable, io));
  });
  Json report = stages.json(true);
  report["total_us"] = stages.total_us;
  return dumped(report);
}

std::string tune_report(Runner& runner, std::span<const InputView> inputs, size_t most_candidates) {
  constexpr double kBudgetUs = 100000;
  Model& model = runner.model();
  require(!model.device().is_cpu(), Status::kNoDevice,
          "tuning needs a GPU: the CPU device has one kernel for each problem");
  Json report{{"device", model.device().name}, {"problems", Json::array()}};
  const auto time_as = [&](const char* field) {
    runner.experiment(inputs, [&](const Executable& executable, const Io& io) {
      report[field] = report.value(field, 0.0) + median_us(executable, io, kBudgetUs);
    });
  };
  time_as("before_us");
  runner.experiment(inputs, [&](const Executable& executable, const Io& io) {
    for (const TunedProblem& problem : tune(model, executable, io, most_candidates)) {
      model.tuning().record(problem.key, problem.winner);
      report["problems"].push_back(problem_json(*executable.plan, problem));
    }
  });
  time_as("after_us");
  return dumped(report);
}

}  // namespace reprise
