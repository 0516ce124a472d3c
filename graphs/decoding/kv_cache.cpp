#include <algorithm>

#include "graphs/decoding/rewrites.h"
#include "graphs/passes/attention_match.h"
#include "graphs/passes/cached_attention.h"
#include "graphs/passes/inlining.h"
#include "ops/primitives/view/layout.h"
#include "runtime/support/error.h"

namespace reprise {
namespace {

constexpr int kLengthAxis = 2;

Size length_of(const KvTensor& cache) {
  return cache.past != nullptr ? cache.past->dim(kLengthAxis) : 0;
}

/// Whether `operand` is `whole`, with each head repeated for the queries that share it.
bool repeats_heads_of(Builder& b, Value* operand, Value* whole) {
  if (behind_views(operand) != behind_views(whole) || whole->rank() != 4) return false;
  const std::optional<Size> repeats = exact_div(operand->dim(1), whole->dim(1));
  if (!repeats) return false;
  Shape shape = whole->shape;
  shape.insert(shape.begin() + 2, *repeats);
  return product(shape) == product(operand->shape) &&
         same_elements(operand,
                       b.reshape(b.broadcast(b.unsqueeze(whole, 2), shape), operand->shape));
}

/// What the present holds after the past, or null if the cache does not grow.
Value* appended_part(Rewriter& r, const KvTensor& cache) {
  if (cache.present == nullptr) return nullptr;
  Value* present = r.current(cache.present);
  if (length_of(cache) == 0) return present;
  const Op& join = *present->op;
  const bool appends = join.as<Map>() != nullptr && join.inputs.size() == 2 &&
                       join.inputs[0] == cache.past && join.inputs[1]->rank() == 4 &&
                       signature(*r.concat(join.inputs, kLengthAxis)->op) == signature(join);
  require(appends, Status::kUnsupported,
          "the cache '{}' does not grow by appending to its past along axis 2", cache.layout.name);
  return join.inputs[1];
}

void attend(Rewriter& r, const Op& op, const std::vector<KvTensor>& caches,
            const PassOptions& options, std::map<const KvTensor*, int64_t>& windows) {
  const std::optional<AttentionMatch> match = match_attention(r, op);
  if (!match) return;
  const auto cache_of = [&](Value* operand) -> const KvTensor* {
    const auto found = std::ranges::find_if(caches, [&](const KvTensor& cache) {
      return repeats_heads_of(r, operand,
                              r.current(cache.present != nullptr ? cache.present : cache.past));
    });
    return found == caches.end() ? nullptr : &*found;
  };
  const KvTensor* keys = cache_of(match->inputs[1]);
  const KvTensor* values = cache_of(match->inputs[2]);
  if (keys == nullptr || values == nullptr || keys == values ||
      keys->sequence_table != values->sequence_table || keys->block_table != values->block_table ||
      keys->layout.kv_heads != values->layout.kv_heads ||
      keys->layout.head_size != values->layout.padded_size ||
      keys->layout.dtype != values->layout.dtype)
    return;

  // The KV cache's dtype is also that of the attention's weights and result.
  const DType dtype = keys->layout.dtype;
  if (dtype != DType::kFloat32 && dtype != options.gemm_dtype(op.outputs[0]->dtype, match->nodes))
    return;
  const Size length = length_of(*keys);
  const Attention& attention = match->attention;
  Value* queries = match->inputs[0];
  if (!options.round_operands(r, {&queries, 1}, dtype)) return;
  CachedAttentionParts parts{CachedAttention{queries->shape,
                                             keys->layout.kv_heads,
                                             {keys->layout.offset, values->layout.offset},
                                             match->inputs[1]->dim(kLengthAxis) - length,
                                             length,
                                             attention.scale,
                                             attention.zero_rows,
                                             attention.causal_offset.has_value()},
                             {keys->block_table, keys->sequence_table},
                             {queries},
                             match->sinks};
  parts.attributes.softcap = attention.softcap;
  if (attention.causal_offset &&
      (*attention.causal_offset != length || parts.attributes.appended != queries->dim(2)))
    return;
  int64_t& window = parts.attributes.window;
  if (match->inputs.size() > 3) {
    parts.operands.push_back(match->inputs[3]);
    if (!keys->layout.is_cross && parts.attributes.appended == queries->dim(2))
      window = sliding_window(r, match->inputs[3]);
  }
  const int64_t kept = keys->layout.window;
  require(kept == 0 || (window > 0 && window <= kept) || r.guards.less(length, kept),
          Status::kUnsupported, "the cache '{}' is read beyond its window of {}", keys->layout.name,
          kept);
  for (const KvTensor* cache : {keys, values}) {
    Value* fresh = appended_part(r, *cache);
    if (fresh != nullptr &&
        (fresh->dim(1) != cache->layout.kv_heads || fresh->dim(3) != cache->layout.head_size))
      return;
    if (fresh != nullptr && !options.round_operands(r, {&fresh, 1}, dtype)) return;
    if (const Size more = queries->dim(3) - cache->layout.head_size; fresh != nullptr && more != 0)
      fresh = r.pad(fresh, Shape(4), {0, 0, 0, more}, literal(0, dtype));
    parts.elements.push_back(fresh != nullptr ? fresh : literal(0, dtype));
    int64_t& widest = windows.try_emplace(cache, window).first->second;
    widest = std::min(widest, window) == 0 ? 0 : std::max(widest, window);
  }
  AttentionMatch::replace(r, op, r.slice(parts.build(r), 3, 0, values->layout.head_size));
}

}  // namespace

Dims attend_in_place(Graph& graph, const std::vector<KvTensor>& caches,
                     const PassOptions& options) {
  // The presents are outputs while the patterns' passes run, so that they are kept up to date.
  std::vector<KvTensor> current = caches;
  const size_t own_outputs = graph.outputs.size();
  for (const KvTensor& cache : caches) {
    if (cache.present != nullptr) graph.outputs.push_back(cache.present);
  }
  prepare_patterns(graph, options);
  auto present = graph.outputs.begin() + static_cast<ptrdiff_t>(own_outputs);
  for (KvTensor& cache : current) {
    if (cache.present != nullptr) cache.present = *present++;
  }
  graph.outputs.resize(own_outputs);

  std::map<const KvTensor*, int64_t> attended;
  Rewriter::sweep(graph,
                  [&](Rewriter& r, const Op& op) { attend(r, op, current, options, attended); });
  const std::vector<Op*> ops = graph.live_ops();
  Dims windows;
  for (const KvTensor& cache : current) {
    require(attended.contains(&cache), Status::kUnsupported,
            "no attention that is recognised reads the cache '{}' as it is", cache.layout.name);
    require(length_of(cache) == 0 || std::ranges::count(ops, cache.past->op) == 0,
            Status::kUnsupported, "something other than attention reads the cache '{}'",
            cache.layout.name);
    windows.push_back(attended[&cache]);
  }
  return windows;
}

Value* after_attentions(Graph& graph) {
  std::vector<Value*> results;
  std::vector<Value*> operands;
  for (const Op* op : graph.live_ops()) {
    if (op->as<CachedAttention>() == nullptr) continue;
    results.push_back(op->outputs[0]);
    operands.insert(operands.end(), op->inputs.begin(), op->inputs.end());
  }
  for (const Op* earlier : ops_behind(operands)) std::erase(results, earlier->outputs[0]);
  Builder b(graph);
  Expr sum = literal(0, DType::kFloat32);
  for (Value* result : results)
    sum = sum + cast(lookup(result, std::vector(4, integer_literal(0))), DType::kFloat32);
  return b.materialise({1}, sum);
}

}  // namespace reprise
