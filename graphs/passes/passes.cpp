#include "graphs/passes/passes.h"

namespace reprise {
namespace {

bool share_equal_ops(Graph& graph) {
  std::unordered_map<std::string, const Op*> seen;
  return Rewriter::sweep(graph, [&](Rewriter& r, const Op& op) {
    const Op* first = seen.try_emplace(signature(op), &op).first->second;
    for (size_t i = 0; first != &op && i < op.outputs.size(); ++i)
      r.replace(op.outputs[i], first->outputs[i]);
  });
}

}  // namespace

void run_passes(Graph& graph, const PassOptions& options) {
  const auto checked = [&](bool changed) {
    if (changed && options.verify) graph.verify();
    return changed;
  };
  const auto sweep = [&](const Rewriter::Rule& rule) {
    return checked(Rewriter::sweep(graph, rule));
  };
  const auto precision = [&](Rewriter& r, const Op& op) { lower_precision(r, op, options); };
  checked(true);
  if (!options.fuse) {
    sweep(precision);
    return;
  }

  // Patterns first, while each map is still one operator of the file.
  sweep(inline_generators);
  checked(share_equal_ops(graph));
  sweep(recognise_norm);
  sweep([&](Rewriter& r, const Op& op) { recognise_attention(r, op, options); });
  sweep(precision);

  constexpr int kMostRounds = 12;
  for (int round = 0, changes = 1; changes > 0 && round < kMostRounds; ++round) {
    changes = checked(share_equal_ops(graph)) ? 1 : 0;
    for (const auto rule : {sink_views, fuse_epilogue, narrow_map, fuse_maps})
      changes += sweep(rule) ? 1 : 0;
  }
  sweep(recognise_gelu);
  sweep(fold_conv_scale);
  checked(merge_sibling_products(graph));
  sweep(reshape_conv);
  sweep(pad_product);
  sweep(fuse_prologue);
  checked(fuse_copies(graph));
}

}  // namespace reprise
