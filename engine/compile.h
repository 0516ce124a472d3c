// From a model's file to a program.
#pragma once

#include "graphs/padding/padding.h"
#include "graphs/passes/passes.h"
#include "loaders/onnx/forms.h"
#include "ops/ir/program.h"
#include "ops/ir/stages.h"

namespace reprise {

class Model;
struct Variant;

struct Packing : TokenPacking {
  std::shared_ptr<Variant> variant;
};

/// The model, or one stage of it, lowered and fused for all requests that pass its guards.
struct Variant : std::enable_shared_from_this<Variant> {
  std::shared_ptr<const Program> program;
  Guards guards;
  /// For each step, the candidates whose kernels are compiled. Guarded by the model.
  std::vector<std::set<std::string>> compiled;

  // What else a request must share with the one that it was lowered for.
  Dims ranks;
  PortForms forms;
  /// The inputs whose values decided a shape, with those values.
  std::map<int, Tensor> shape_inputs;

  /// Set if it has a twin that leaves out padding.
  std::optional<Packing> packing;
  bool is_packed = false;  // it is that twin

  /// Set unless it is the last stage. The program's outputs are then what it hands on.
  std::optional<StageEnd> end;
  std::shared_ptr<const Variant> previous;
};

/// How to fill the op list, and the passes to add round those that every model gets.
struct Pipeline {
  using Pass = std::function<void(Graph&)>;

  /// Without it, the list is one that has been compiled before, and is not fused again.
  Pass lower;
  std::vector<Pass> before_fusion, after_fusion;
};

/// Sets the variant's program and guards.
std::shared_ptr<Variant> compile(Model& model, Graph& graph, const Pipeline& pipeline);

}  // namespace reprise
