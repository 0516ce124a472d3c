// Checks a model's fast path against its unfused list on the CPU in float32.
#pragma once

#include "engine/model.h"
#include "runtime/tensors/comparison.h"

namespace reprise {

struct Verdict {
  struct Output {
    std::string name;
    DType dtype;
    Dims shape;
    Comparison comparison;

    bool differs() const { return !comparison.difference.empty(); }
  };
  /// The model agrees with the reference if it is cut off before this node, but not after it.
  struct Divergence {
    int node;
    Output value;
    std::vector<std::string> rewrites;
    Output unfused;  // the same value, with no fusion
  };
  /// A value that has to fit in float16 and does not, though its node's inputs do.
  struct Overflow {
    int node;
    std::string value;
    double magnitude;
  };

  double bound = 0;  // on the relative L2 error of each output
  std::vector<Output> outputs;
  std::optional<Divergence> divergence;
  std::vector<Overflow> overflows;  // in the order of their nodes
};

/// With no `bound`, it follows from the narrowest float that the model computes in.
Verdict verify(Model& model, std::span<const InputView> inputs, std::optional<double> bound);
/// As JSON. docs/c-api.md lists the fields.
std::string verification_report(Model& model, const Verdict& verdict);

}  // namespace reprise
