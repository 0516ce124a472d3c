#include <algorithm>

#include "ops/codegen/kernel_writer.h"
#include "ops/primitives/attention/cuda.h"
#include "ops/primitives/primitives.h"
#include "runtime/support/text.h"

namespace reprise {
namespace {

constexpr int64_t kThreads = 256;

/// What kv_cache.cuh needs, and the operands that the kernels share.
KernelWriter start_kernel(const Problem& problem, int64_t threads = kThreads) {
  const auto& cached = problem.as<CachedAttention>();
  const std::vector<Operand>& inputs = problem.step.inputs;
  KernelWriter writer(problem);
  writer.alias("Element", cached.queries.dtype());
  writer.constant("kThreads", threads);
  writer.constant("kHeads", cached.shape[1].hint());
  writer.constant("kKvHeads", cached.kv_heads);
  writer.constant("kHeadDim", cached.shape[3].hint());
  writer.constant("kBlockTokens", CachedAttention::kBlockTokens);
  writer.constant("kWindow", cached.window);
  writer.flag("kCausal", cached.causal);
  write_zero_rows(writer, cached.zero_rows);
  writer.flag("kHasBias", cached.has_bias);
  writer.size("sequences", cached.shape[0]);
  writer.size("queries", cached.shape[2]);
  writer.size("appended", cached.appended);
  writer.real("scale", cached.scale);
  writer.input("sequence_table", inputs[CachedAttention::kSequenceTable]);
  writer.input("block_table", inputs[CachedAttention::kBlockTable]);
  writer.number("k_offset", cached.offsets[0]);
  writer.number("v_offset", cached.offsets[1]);
  return writer;
}

/// The same terms, where those that need the core follow the others. heads.cuh says why.
Formula with_core_last(const Formula& formula) {
  Formula sorted;
  std::vector<int> places(formula.terms.size(), -1);
  for (const bool has_core : {false, true}) {
    for (size_t index = 0; index < places.size(); ++index) {
      Formula::Term term = formula.terms[index];
      for (int& argument : term.arguments) argument = places[argument];
      const bool waits = term.fn == Fn::kCore || std::ranges::count(term.arguments, -1) > 0;
      if (places[index] >= 0 || (waits && !has_core)) continue;
      places[index] = static_cast<int>(sorted.terms.size());
      sorted.terms.push_back(std::move(term));
    }
  }
  return sorted;
}

void write_formulas(KernelWriter& writer, const Problem& problem) {
  const auto& cached = problem.as<CachedAttention>();
  const Frame fresh{cached.appended_shape(), 3, 8};
  const auto write = [&](std::string_view name, const Formula& formula,
                         std::string_view summands_name, const Formula& summands,
                         const Frame& frame) {
    writer.formula(name, with_core_last(formula), frame);
    if (formula.contains(Fn::kCore)) {
      writer.formula(summands_name, summands, frame);
    } else {
      writer.declare(text("using {} = void;\n", summands_name));
    }
  };
  write("Queries", cached.queries, "QuerySummands", cached.query_summands, {cached.shape, 3, 8});
  write("Keys", cached.keys, "KeySummands", cached.key_summands, fresh);
  writer.formula("Values", cached.values, fresh);
}

void write_result(KernelWriter& writer, const Problem& problem) {
  const auto& cached = problem.as<CachedAttention>();
  const std::vector<Operand>& inputs = problem.step.inputs;
  write_bias(writer, cached.has_bias ? &inputs[CachedAttention::kBias] : nullptr);
  write_softcap(writer, cached.softcap, cached.scale);
  write_sinks(writer, cached.has_sinks ? &inputs[cached.sinks_slot()] : nullptr);
  writer.output("out", problem.step.outputs[0]);
}

/// How the decode kernel shares out the keys of one KV head.
struct Sharing {
  int64_t split, warps, stages;
};

int64_t most_fresh(const CachedAttention& cached) {
  return cached.chains ? cached.shape[0].hint() : 1;
}

/// Of decode.cu's Shared.
int64_t shared_bytes_of(const CachedAttention& cached, const Sharing& sharing) {
  const int64_t head_size = cached.shape[3].hint();
  const int64_t block_heads = std::min<int64_t>(cached.shape[1].hint() / cached.kv_heads, 8);
  const int64_t row_bytes = (round_up(head_size, 16) + 8) * 2;
  return (sharing.stages * sharing.warps * 32 + 8 + 2 * most_fresh(cached)) * row_bytes +
         (2 + block_heads * head_size + sharing.split * 17) * 4 + 8;
}

KernelLaunch decode_kernel(const Problem& problem, const Sharing& sharing) {
  const auto& cached = problem.as<CachedAttention>();
  const auto [split, warps, stages] = sharing;
  const int64_t group_heads = cached.shape[1].hint() / cached.kv_heads;
  const int64_t shared_bytes = shared_bytes_of(cached, sharing);

  KernelWriter writer = start_kernel(problem, 32 * warps);
  writer.constant("kMostFresh", most_fresh(cached));
  writer.mma("Mma", *find_mma(cached.queries.dtype()));
  writer.constant("kSplitKv", split);
  writer.constant("kStages", stages);
  writer.constant("kSharedBytes", shared_bytes);
  write_result(writer, problem);
  write_formulas(writer, problem);
  KernelLaunch launch = writer.finish("cached_attention/device/decode.cu", "DecodeAttention");
  launch.grid = {cached.kv_heads * ceil_div(group_heads, 8) * split, cached.shape[0], 1};
  launch.threads = 32 * warps;
  launch.cluster = split;
  launch.shared_bytes = shared_bytes;
  return launch;
}

/// `dense` has the queries, and may have the keys and values too, which are then gathered there.
Launch append_launch(const Problem& problem, std::span<const Operand> dense) {
  const auto& cached = problem.as<CachedAttention>();
  const bool gathers = dense.size() > 1;
  KernelWriter writer = start_kernel(problem);
  writer.flag("kGathers", gathers);
  writer.size("gathered", gathers ? dense[1].dim(2) - cached.appended : Size(0));
  writer.output("q", dense[0]);
  writer.output("k", dense[gathers ? 1 : 0]);
  writer.output("v", dense[gathers ? 2 : 0]);
  write_formulas(writer, problem);
  KernelLaunch launch = writer.finish("cached_attention/device/append.cu", "AppendKv");
  const Size kv = product(gathers ? dense[1].shape : cached.appended_shape());
  launch.grid[0] = ceil_div(product(cached.shape) + kv * 2, 8 * kThreads);
  launch.threads = kThreads;
  return {kOwnBackend, "append", std::move(launch)};
}

std::vector<Launch> plain_launches(const Problem& problem) {
  const auto& cached = problem.as<CachedAttention>();
  const Operand queries = problem.scratch({cached.queries.dtype(), cached.shape});
  KernelWriter writer = start_kernel(problem);
  writer.input("q", queries);
  write_result(writer, problem);
  KernelLaunch launch = writer.finish("cached_attention/device/plain.cu", "PlainAttention");
  launch.grid[0] = product(std::span(cached.shape).first(3));
  launch.threads = kThreads;
  return {append_launch(problem, {&queries, 1}), {kOwnBackend, "plain", std::move(launch)}};
}

/// Prefill, where the host knows the length: an ordinary attention to dense copies that `place`
/// makes.
template <class Place>
Step attention_step(const Problem& problem, const Place& place) {
  const auto& cached = problem.as<CachedAttention>();
  const Size past = cached.length.value();
  const Size skipped = cached.window > 0 ? problem.guards.max(past + 1 - cached.window, 0) : 0;
  const Size length = past - skipped;
  const Type kv{cached.queries.dtype(), cached.kv_shape(length + cached.appended)};
  Step step{cached.after(length), {}, problem.step.outputs};
  for (const Type& type : {Type{kv.dtype, cached.shape}, kv, kv})
    step.inputs.push_back(place(type));
  if (cached.has_bias) {
    Operand& bias = step.inputs.emplace_back(problem.step.inputs[CachedAttention::kBias]);
    bias.offset += skipped * bias.stride(3);
    bias.shape[3] = kv.shape[2];
  }
  if (cached.has_sinks) step.inputs.push_back(problem.step.inputs[cached.sinks_slot()]);
  return step;
}

/// All blocks should be resident at once. So few KV heads get clusters, and many get small blocks.
Sharing best_sharing(const Problem& problem) {
  const auto& cached = problem.as<CachedAttention>();
  const int64_t heads = problem.estimate(cached.shape[0] * cached.kv_heads);
  const int64_t most_warps = cached.shape[3].hint() <= 128 ? 8 : 4;  // that shared memory allows
  Sharing sharing{problem.target.share_for(heads, 1, 1, problem.target.has_clusters ? 8 : 1),
                  problem.target.share_for(heads, 16, 2, most_warps), 3};
  const auto exceeds = [&](int64_t bytes) { return shared_bytes_of(cached, sharing) > bytes; };
  const auto resident = static_cast<int>(ceil_div(heads, problem.target.multiprocessors));
  if (exceeds(problem.target.shared_bytes_for(resident))) sharing.stages = 2;
  while (sharing.stages > 1 && exceeds(std::min<int64_t>(problem.target.shared_bytes, 113 << 10)))
    --sharing.stages;
  return sharing;
}

}  // namespace

std::vector<Candidate> cached_attention_candidates(const Problem& problem) {
  const auto& cached = problem.as<CachedAttention>();
  const Type queries{cached.queries.dtype(), cached.shape};
  const bool decodes = cached.shape[2] == 1 && (cached.appended == 0 || cached.appended == 1);
  std::vector<Candidate> candidates;
  if (is_half_width(queries.dtype) && decodes) {
    const Sharing sharing = best_sharing(problem);
    const std::string name =
        text("decode/{}-split{}-stages{}", sharing.warps, sharing.split, sharing.stages);
    candidates.push_back(
        own_kernel(name, [=](const Problem& p) { return decode_kernel(p, sharing); }));
  } else if (is_half_width(queries.dtype) && cached.length) {
    const Step stand_in = attention_step(
        problem, [](const Type& type) { return Operand::dense(type, Address::kNowhere); });
    candidates = attention_candidates(problem.with_step(stand_in));
    for (Candidate& candidate : candidates) {
      candidate.build = [attend = std::move(candidate.build)](const Problem& p) {
        const Step step = attention_step(p, [&](const Type& type) { return p.scratch(type); });
        return std::vector{append_launch(p, std::span(step.inputs).first(3)),
                           attend(p.with_step(step)).at(0)};
      };
    }
  }
  candidates.push_back({kOwnBackend, "plain", plain_launches});
  return candidates;
}

}  // namespace reprise
