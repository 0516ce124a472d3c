#include "ops/codegen/launch.h"
#include "ops/primitives/custom/operator.h"
#include "ops/primitives/primitives.h"
#include "runtime/support/error.h"

namespace reprise {
namespace {

constexpr const char* kBackend = "custom";

std::vector<Launch> build(const Problem& problem) {
  CustomLaunch launch{problem.as<Custom>().node};
  const auto place = [&](const Operand& x) {
    return CustomLaunch::Argument{x.dtype, problem.guards.fix(x.shape), problem.address(x)};
  };
  for (const Operand& x : problem.step.inputs) launch.inputs.push_back(place(x));
  for (const Operand& x : problem.step.outputs) launch.outputs.push_back(place(x));
  return {{kBackend, launch.node->definition.name, launch}};
}

}  // namespace

std::vector<Candidate> custom_candidates(const Problem& problem) {
  const CustomOperator& definition = problem.as<Custom>().node->definition;
  require(definition.cuda != nullptr, Status::kUnsupported,
          "the custom operator {} has no CUDA version", definition.name);
  return {{.backend = kBackend, .kernel = definition.name, .build = build, .calls_library = true}};
}

}  // namespace reprise
