#include "graphs/passes/passes.h"

#include <algorithm>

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

/// Runs passes by name, with the checks and the record that the options ask for.
class PassRunner {
 public:
  PassRunner(Graph& graph, const PassOptions& options) : graph_(graph), options_(options) {
    if (options.verify) graph.verify();
  }

  /// Each returns whether the graph changed.
  bool run(const char* name, const std::function<bool(Graph&)>& pass) {
    const std::vector<Op*> before =
        options_.log != nullptr ? graph_.live_ops() : std::vector<Op*>{};
    if (!pass(graph_)) return false;
    if (options_.verify) graph_.verify();
    if (options_.log != nullptr) record(name, {before.begin(), before.end()});
    return true;
  }
  bool sweep(const char* name, const Rewriter::Rule& rule) {
    return run(name, [&](Graph& graph) { return Rewriter::sweep(graph, rule); });
  }

 private:
  void record(const char* name, const std::set<const Op*>& old_ops) const {
    for (const Op* op : graph_.live_ops()) {
      if (old_ops.contains(op)) continue;
      for (const int node : op->nodes) {
        std::vector<std::string>& names = options_.log->rewrites[node];
        if (std::ranges::count(names, name) == 0) names.emplace_back(name);
      }
    }
  }

  Graph& graph_;
  const PassOptions& options_;
};

#define RP_NAMED(pass) #pass, pass

void fuse_until_settled(PassRunner& passes) {
  constexpr int kMostRounds = 12;
  bool changed = true;
  for (int round = 0; changed && round < kMostRounds; ++round) {
    changed = passes.run(RP_NAMED(share_equal_ops));
    changed |= passes.sweep(RP_NAMED(sink_views));
    changed |= passes.sweep(RP_NAMED(fuse_epilogue));
    changed |= passes.sweep(RP_NAMED(narrow_lookups));
    changed |= passes.sweep(RP_NAMED(narrow_map));
    changed |= passes.sweep(RP_NAMED(fuse_maps));
  }
}

}  // namespace

// Patterns come first, while each map is still one operator of the file.
void prepare_patterns(Graph& graph, const PassOptions& options) {
  PassRunner passes(graph, options);
  passes.sweep(RP_NAMED(inline_generators));
  passes.sweep(RP_NAMED(drop_whole_scatter));
  passes.run(RP_NAMED(share_equal_ops));
  passes.sweep(RP_NAMED(recognise_norm));
}

void run_passes(Graph& graph, const PassOptions& options) {
  PassRunner passes(graph, options);
  if (options.fuse) {
    prepare_patterns(graph, options);
    passes.sweep("recognise_attention",
                 [&](Rewriter& r, const Op& op) { recognise_attention(r, op, options); });
    passes.sweep(RP_NAMED(recognise_causal_mask));
    passes.sweep(RP_NAMED(spread_outer_product));
  }
  passes.sweep("lower_precision",
               [&](Rewriter& r, const Op& op) { lower_precision(r, op, options); });
  if (!options.fuse) return;

  fuse_until_settled(passes);
  // These need to see the fused maps, and leave more to fuse.
  bool changed = passes.sweep(RP_NAMED(split_strided_norm));
  changed |= passes.sweep(RP_NAMED(drop_round_trip));
  changed |= passes.run(RP_NAMED(narrow_at_source));
  if (changed) fuse_until_settled(passes);
  passes.sweep(RP_NAMED(drop_zero_bias));
  passes.sweep(RP_NAMED(recognise_gelu));
  passes.sweep(RP_NAMED(fold_conv_scale));
  passes.sweep(RP_NAMED(pair_products));
  passes.run(RP_NAMED(bias_like_siblings));
  passes.run(RP_NAMED(merge_sibling_products));
  passes.sweep(RP_NAMED(fuse_heads));
  passes.sweep(RP_NAMED(reshape_conv));
  passes.sweep(RP_NAMED(pad_product));
  passes.sweep(RP_NAMED(fuse_prologue));
  passes.run(RP_NAMED(fuse_copies));
  if (options.forms_gemvs) passes.sweep(RP_NAMED(form_gemv));
}

}  // namespace reprise
