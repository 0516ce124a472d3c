#include "graphs/execution/cuda/libraries.h"
#include "ops/primitives/custom/operator.h"

namespace reprise::cuda {

StreamWork Libraries::prepare(const CustomLaunch& launch, const Locator& locate) {
  CustomCall call{.attributes = launch.node->attributes};
  call.gpu = gpu_.ordinal;
  const auto place = [&](const CustomLaunch::Argument& x) {
    return CustomCall::Argument{x.dtype, x.shape,
                                static_cast<std::byte*>(as_pointer(locate(x.address)))};
  };
  for (const CustomLaunch::Argument& x : launch.inputs) call.inputs.push_back(place(x));
  for (const CustomLaunch::Argument& x : launch.outputs) call.outputs.push_back(place(x));
  return [call, node = launch.node](CUstream stream) mutable {
    call.stream = stream;
    node->definition.cuda(call);
  };
}

}  // namespace reprise::cuda
