#include "engine/reports.h"

#include <charconv>
#include <nlohmann/json.hpp>

#include "graphs/timing.h"
#include "graphs/tuner.h"
#include "loaders/onnx/host_nodes.h"
#include "ops/registry.h"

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
  if (name.empty()) return model.device().target;
  if (name == "cpu") return {};
  int architecture = 0;
  const bool numbered =
      name.starts_with("sm_") &&
      *std::from_chars(name.c_str() + 3, name.c_str() + name.size(), architecture).ptr == 0;
  require(numbered && architecture >= 80, Status::kInvalidArgument,
          "the target must be cpu, or sm_80 or later, not '{}'", name);
  if (architecture == model.device().target.architecture) return model.device().target;
  const int multiprocessors = architecture == 80 ? 108 : 132;  // an A100, or an H100
  return {architecture, multiprocessors, model.options().portable, model.device().target.external};
}

/// Adds a stage's plan to the report. Gives the place of its first launch.
size_t add_plan(Json& report, const Model& model, const Plan& plan) {
  if (report.is_null()) {
    report = {{"target", plan.target.is_cpu() ? "cpu" : text("sm_{}", plan.target.architecture)},
              {"arena_bytes", 0},
              {"weight_bytes", 0},
              {"stages", 0},
              {"complete", true},
              {"launches", Json::array()}};
  }
  Json& launches = report["launches"];
  const size_t first = launches.size();
  const int stage = report["stages"];
  for (const Plan::Node& node : plan.nodes) {
    const Step& step = plan.program->steps[node.step];
    Json names = Json::array();
    for (const int index : step.nodes) names.push_back(model.file().nodes[index].name);
    Json after = Json::array();
    for (const int earlier : node.after) after.push_back(first + earlier);
    launches.push_back({{"primitive", registry().schema(step.attributes).name},
                        {"backend", node.launch.backend},
                        {"kernel", node.launch.kernel},
                        {"detail", describe_sizes(step, plan.symbols)},
                        {"formula", to_string(step.attributes)},
                        {"nodes", names},
                        {"after", after},
                        {"stage", stage}});
  }
  int64_t weight_bytes = report["weight_bytes"];
  for (const ConstantPtr& constant : plan.constants()) weight_bytes += constant->bytes();
  report["weight_bytes"] = weight_bytes;
  report["arena_bytes"] = std::max(report["arena_bytes"].get<int64_t>(), plan.arena_bytes);
  report["stages"] = stage + 1;
  return first;
}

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
                 {"weight_bytes", weight_bytes}});
}

std::string plan_report(Model& model, std::span<const InputView> inputs, const std::string& target,
                        bool compile) {
  Request request;
  request.assign(model.file(), inputs);
  const Target planned = parse_target(target, model);
  Json report;
  const auto add_stage = [&](const Variant& variant, const Dims& symbols) {
    const Plan plan = model.best_plan(variant, symbols, planned);
    if (compile) model.kernels().fill(plan.kernel_sources(), planned.architecture);
    add_plan(report, model, plan);
    report["complete"] = !variant.end;
  };
  if (const Variant& first = model.variant_for(request); !first.end || !request.has_all_data()) {
    add_stage(first, request.symbols());
    return dumped(report);
  }
  Runner runner({std::shared_ptr<Model>(), &model});
  std::vector<Runner::Stage> passed;
  const Runner::Entry& last = runner.prepare(inputs, &passed);
  for (const Runner::Stage& stage : passed) add_stage(*stage.variant, stage.plan->symbols);
  add_stage(*last.variant, last.symbols);
  return dumped(report);
}

std::string profile_report(Runner& runner, std::span<const InputView> inputs) {
  Json report;
  runner.experiment(
      inputs, [&](const std::shared_ptr<const Plan>& plan, Executor& executor, const Ports& ports) {
        size_t index = add_plan(report, runner.model(), *plan);
        double so_far = 0;
        for (const double time : time_prefixes(executor, plan, ports))
          report["launches"][index++]["us"] = time - std::exchange(so_far, time);
        report["total_us"] = report.value("total_us", 0.0) + so_far;
      });
  return dumped(report);
}

std::string tune_report(Runner& runner, std::span<const InputView> inputs, size_t most_candidates) {
  constexpr double kBudgetUs = 100000;
  Model& model = runner.model();
  require(!model.device().target.is_cpu(), Status::kNoDevice,
          "tuning needs a GPU: the CPU device has one kernel for each problem");
  Json report{{"device", model.device().name}, {"problems", Json::array()}};
  const auto time_as = [&](const char* field) {
    runner.experiment(inputs, [&](const std::shared_ptr<const Plan>& plan, Executor& executor,
                                  const Ports& ports) {
      report[field] =
          report.value(field, 0.0) +
          median_us(executor, *executor.build(plan, plan->nodes.size()), ports, kBudgetUs);
    });
  };
  time_as("before_us");
  runner.experiment(
      inputs, [&](const std::shared_ptr<const Plan>& plan, Executor& executor, const Ports& ports) {
        const TuneOptions options{
            most_candidates, [&](const Candidate& candidate) { return model.allows(candidate); }};
        for (const TunedProblem& problem :
             tune(*plan, model.device(), model.kernels(), executor, ports, options)) {
          model.tuning().record(problem.key, problem.winner);
          report["problems"].push_back(problem_json(*plan, problem));
        }
      });
  time_as("after_us");
  return dumped(report);
}

}  // namespace reprise
