#include "ops/primitives/cpu.h"

#include "ops/primitives/custom/operator.h"
#include "ops/primitives/primitives.h"
#include "runtime/support/error.h"

namespace reprise {

void custom_cpu(const CpuCall& call) {
  const CustomNode& node = *call.as<Custom>().node;
  require(node.definition.cpu != nullptr, Status::kUnsupported,
          "the custom operator {} has no CPU version", node.definition.name);
  CustomCall theirs{node.attributes};
  for (const Strided& x : call.inputs) theirs.inputs.push_back({x.dtype, x.shape, x.data});
  for (const Strided& x : call.outputs) theirs.outputs.push_back({x.dtype, x.shape, x.data});
  node.definition.cpu(theirs);
}

}  // namespace reprise
