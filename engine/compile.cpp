#include "engine/compile.h"

#include "engine/model.h"
#include "runtime/support/interruption.h"

namespace reprise {

std::shared_ptr<Variant> compile(Model& model, Graph& graph, const Pipeline& pipeline) {
  PassOptions options = model.pass_options();
  // A GEMV is for a certain number of rows, which a later pass may change.
  options.finishes = pipeline.after_fusion.empty();
  auto variant = std::make_shared<Variant>();
  read_mapped(model.file().mapped_files, [&] {
    if (pipeline.lower) {
      pipeline.lower(graph);
      check_interruption();  // an importer may have taken one for a subgraph's fault
      for (const Pipeline::Pass& pass : pipeline.before_fusion) pass(graph);
      run_passes(graph, options);
    }
    for (const Pipeline::Pass& pass : pipeline.after_fusion) pass(graph);
    if (options.fuse && !options.finishes) finish_passes(graph, options);
    if (options.verify) graph.verify();
    variant->program =
        std::make_shared<const Program>(make_program(graph.outputs, &model.constants()));
  });
  variant->guards = graph.guards;
  variant->compiled.resize(variant->program->steps.size());
  if (pipeline.lower) ++model.lowerings;
  return variant;
}

}  // namespace reprise
