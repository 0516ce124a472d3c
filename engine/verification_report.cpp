#include <algorithm>
#include <nlohmann/json.hpp>

#include "engine/verification.h"

namespace reprise {
namespace {

using Json = nlohmann::ordered_json;

Json output_json(const Verdict::Output& output) {
  const Comparison& comparison = output.comparison;
  return {{"name", output.name},
          {"dtype", to_string(output.dtype)},
          {"shape", output.shape},
          {"relative_l2", comparison.relative_l2},
          {"largest_error", comparison.largest_error},
          {"difference", output.differs() ? Json(comparison.difference) : Json()}};
}

Json about_node(const Node& node, const Json& finding) {
  Json json{{"node", node.name}, {"operator", node.operator_name()}};
  json.update(finding);
  return json;
}

}  // namespace

std::string verification_report(Model& model, const Verdict& verdict) {
  const std::vector<Node>& nodes = model.file().nodes;
  Json report{{"device", model.device().label},
              {"bound", verdict.bound},
              {"agrees", std::ranges::none_of(verdict.outputs, &Verdict::Output::differs)},
              {"outputs", Json::array()},
              {"divergence", nullptr},
              {"overflows", Json::array()}};
  for (const Verdict::Output& output : verdict.outputs)
    report["outputs"].push_back(output_json(output));
  if (const auto& divergence = verdict.divergence) {
    report["divergence"] =
        about_node(nodes[divergence->node], {{"value", output_json(divergence->value)},
                                             {"rewrites", divergence->rewrites},
                                             {"unfused", output_json(divergence->unfused)}});
  }
  for (const auto& [node, value, magnitude] : verdict.overflows)
    report["overflows"].push_back(
        about_node(nodes[node], {{"value", value}, {"magnitude", magnitude}}));
  return report.dump(-1, ' ', false, Json::error_handler_t::replace);  // names need not be UTF-8
}

}  // namespace reprise
