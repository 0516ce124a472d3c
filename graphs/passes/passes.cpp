#include "graphs/passes/passes.h"

#include <algorithm>
#include <array>

namespace reprise {
namespace {

Rewriter::Rule share_equal_ops() {
  using Seen = std::unordered_map<std::string, const Op*>;
  return [seen = Seen()](Rewriter& r, const Op& op) mutable {
    const Op* first = seen.try_emplace(signature(op), &op).first->second;
    for (size_t i = 0; first != &op && i < op.outputs.size(); ++i)
      r.replace(op.outputs[i], first->outputs[i]);
  };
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
    census_.reset();
    if (options_.verify) graph_.verify();
    if (options_.log != nullptr) record(name, {before.begin(), before.end()});
    return true;
  }
  bool sweep(const char* name, const Rewriter::Rule& rule) {
    if (!census_) census_.emplace(graph_);
    return run(name, [&](Graph& graph) { return Rewriter::sweep(graph, rule, *census_); });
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
  std::optional<Rewriter::Census> census_;  // most sweeps change nothing, and can share one
};

#define RP_NAMED(pass) #pass, pass

constexpr size_t kMostRounds = 12;

void fuse_elementwise(PassRunner& passes) {
  const std::array<std::function<bool()>, 7> round{
      [&] { return passes.sweep("share_equal_ops", share_equal_ops()); },
      [&] { return passes.sweep(RP_NAMED(sink_views)); },
      [&] { return passes.sweep(RP_NAMED(follow_layout)); },
      [&] { return passes.sweep(RP_NAMED(fuse_epilogue)); },
      [&] { return passes.sweep(RP_NAMED(narrow_lookups)); },
      [&] { return passes.sweep(RP_NAMED(narrow_map)); },
      [&] { return passes.sweep(RP_NAMED(fuse_maps)); }};
  for (size_t turn = 0, idle = 0; idle < round.size() && turn < kMostRounds * round.size(); ++turn)
    idle = round.at(turn % round.size())() ? 0 : idle + 1;
}

// Tables come last: an activation is better off in the epilogue before it than in a concatenation.
void fuse_until_settled(PassRunner& passes) {
  fuse_elementwise(passes);
  for (size_t round = 0; round < kMostRounds && passes.sweep(RP_NAMED(fuse_tables)); ++round)
    fuse_elementwise(passes);
}

// Patterns come first, while each map is still one operator of the file.
void prepare_patterns(PassRunner& passes) {
  passes.sweep(RP_NAMED(inline_generators));
  passes.sweep("share_equal_ops", share_equal_ops());
  passes.sweep(RP_NAMED(recognise_norm));
  passes.sweep(RP_NAMED(recognise_softmax));
}

}  // namespace

void prepare_patterns(Graph& graph, const PassOptions& options) {
  PassRunner passes(graph, options);
  prepare_patterns(passes);
}

void run_passes(Graph& graph, const PassOptions& options) {
  PassRunner passes(graph, options);
  passes.sweep(RP_NAMED(recognise_atan2));
  if (options.fuse) {
    prepare_patterns(passes);
    passes.sweep("recognise_attention",
                 [&](Rewriter& r, const Op& op) { recognise_attention(r, op, options); });
    passes.sweep(RP_NAMED(recognise_causal_mask));
    passes.sweep(RP_NAMED(spread_outer_product));
    passes.sweep(RP_NAMED(recognise_one_hot));
    passes.sweep(RP_NAMED(fold_padding));
    passes.sweep(RP_NAMED(keep_codes));
    passes.sweep("multiply_codes",
                 [&](Rewriter& r, const Op& op) { multiply_codes(r, op, options); });
    passes.sweep(RP_NAMED(pack_weights));
  }
  passes.sweep("lower_precision",
               [&](Rewriter& r, const Op& op) { lower_precision(r, op, options); });
  if (!options.fuse) return;

  fuse_until_settled(passes);
  // These need to see the fused maps, and leave more to fuse.
  bool changed = passes.sweep(RP_NAMED(split_strided_norm));
  changed |= passes.sweep(RP_NAMED(drop_round_trip));
  if (const DType lowered = options.gemm_dtype(DType::kFloat32, {}); lowered != DType::kFloat32) {
    changed |= passes.run("share_rounded_operands",
                          [&](Graph& g) { return share_rounded_operands(g, lowered); });
  }
  changed |= passes.run(RP_NAMED(narrow_at_source));
  if (changed) fuse_until_settled(passes);
  passes.run(RP_NAMED(turn_for_readers));
  passes.sweep(RP_NAMED(drop_zero_bias));
  passes.sweep(RP_NAMED(recognise_gelu));
  passes.run(RP_NAMED(store_codes));
  passes.sweep(RP_NAMED(simplify_quantised));
  passes.sweep(RP_NAMED(fold_conv_scale));
  passes.sweep(RP_NAMED(fuse_gated_gemms));
  passes.run(RP_NAMED(bias_like_siblings));
  passes.run(RP_NAMED(merge_sibling_gemms));
  passes.sweep(RP_NAMED(fuse_heads));
  passes.sweep(RP_NAMED(fuse_head_norms));
  passes.run(RP_NAMED(merge_sibling_convolutions));
  passes.sweep(RP_NAMED(reshape_conv));
  passes.sweep(RP_NAMED(pad_gemm));
  passes.sweep(RP_NAMED(fuse_prologue));
  passes.sweep(RP_NAMED(fuse_last_epilogues));
  for (size_t round = 0; round < kMostRounds; ++round) {
    if (!passes.run(RP_NAMED(recompute_small_maps))) break;
  }
  passes.sweep(RP_NAMED(reduce_in_memory_order));
  passes.run(RP_NAMED(fuse_copies));
  passes.sweep(RP_NAMED(split_long_reduction));
  if (options.finishes) finish_passes(graph, options);
}

void finish_passes(Graph& graph, const PassOptions& options) {
  PassRunner passes(graph, options);
  passes.sweep(RP_NAMED(form_gemv));
  if (passes.sweep("lower_to_float8",
                   [&](Rewriter& r, const Op& op) { lower_to_float8(r, op, options); }))
    passes.sweep("share_equal_ops", share_equal_ops());
  passes.sweep(RP_NAMED(fuse_quantised_copy));
  passes.sweep(RP_NAMED(find_range_at_source));
}

}  // namespace reprise
