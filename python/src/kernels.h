// What a stream or a graph can run: a kernel with its arguments, or a model with its tensors.
#pragma once

#include <reprise/graph.h>

#include "tensor.h"

namespace reprise::python {

struct Condition {
  rp_condition value;
};

struct Launch {
  struct Argument {
    std::optional<Tensor> tensor;
    std::string bytes;
  };

  /// Gives `call` this launch as the C API takes it.
  template <class Call>
  void use(const Call& call) const {
    std::vector<rp_argument> views;
    for (const Argument& argument : arguments) {
      views.push_back(argument.tensor
                          ? rp_argument{.array = argument.tensor->get()}
                          : rp_argument{nullptr, argument.bytes.data(), argument.bytes.size()});
    }
    rp_launch launch = settings;
    launch.kernel = kernel.get();
    launch.arguments = views.data();
    launch.argument_count = views.size();
    check_without_gil([&] { return call(&launch); });
  }

  Handle<rp_kernel> kernel;
  rp_launch settings;
  std::vector<Argument> arguments;
};

struct Binding {
  Handle<rp_binding> handle;
};

}  // namespace reprise::python
