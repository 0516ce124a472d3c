#include "engine/generation/in_place/decoder_graphs.h"

#include <algorithm>
#include <bit>

#include "runtime/support/threads.h"

namespace reprise {
namespace {

constexpr int64_t kMostGraphs = 32;

}  // namespace

bool BackgroundCompiler::has_compiled(const std::shared_ptr<Variant>& variant,
                                      const DecoderSizes& sizes) {
  if (model_.device().is_cpu() || model_.options().deterministic) return true;
  std::shared_future<void>& work = work_[variant.get()];
  // If it fails, so will the graph's build, which reports that.
  if (!work.valid())
    work = std::async(std::launch::async, [this, variant, sizes] {
      model_.ready_plan(*variant, sizes.symbols(), true);
    });
  return is_ready(work);
}

PrefillGraphs::PrefillGraphs(const Decoder& decoder, const std::vector<KvLayout>& layouts,
                             DType logits_dtype)
    : decoder(decoder),
      layouts_(layouts),
      logits_dtype_(logits_dtype),
      executables_(*decoder.model, kMostGraphs),
      background_(*decoder.model) {}

std::shared_ptr<Variant> PrefillGraphs::variant_for(const DecoderSizes& sizes) {
  for (const std::shared_ptr<Variant>& variant : variants_) {
    if (variant->guards.hold(sizes.symbols())) return variant;
  }
  return variants_.emplace_back(DecoderCompiler(decoder, layouts_, sizes, logits_dtype_).prefill());
}

Executable& PrefillGraphs::ready_for(const DecoderSizes& sizes) {
  const Dims symbols = sizes.symbols();
  Executable* executable = executables_.find(symbols);
  if (executable == nullptr) executable = &executables_.add(symbols, variant_for(sizes), symbols);
  executables_.build(*executable, false);
  return *executable;
}

DecodeGraphs::DecodeGraphs(const Decoder& decoder, const std::vector<KvLayout>& layouts,
                           const DecoderSizes& hints, DType logits_dtype, int64_t max_length)
    : decoder_(decoder),
      compiler_(decoder, layouts, hints, logits_dtype),
      hints_(hints),
      logit_bytes_(size_of(logits_dtype)),
      max_length_(max_length),
      executables_(*decoder.model, kMostGraphs),
      background_(*decoder.model) {
  variant_for({1, false});
}

void DecodeGraphs::Step::run_in_loop(const Io& io, const DecodeLoop::Deliver& deliver) const {
  const StepInputs::Parts parts = inputs.on_device();
  const DecodeLoopParts loop{io.ports,     kMostSteps + 1,       parts.sample_rows,
                             parts.tokens, parts.sequence_table, scores};
  executable.run_in_loop(io, loop, deliver);
}

const std::shared_ptr<Variant>& DecodeGraphs::variant_for(Batch batch) {
  if (!variants_.contains(batch))
    variants_.emplace(batch, compiler_.decode(batch.first, batch.second));
  return variants_[batch];
}

bool DecodeGraphs::is_compiled(Batch batch) {
  if (compiled_.contains(batch)) return true;
  if (!background_.has_compiled(variant_for(batch),
                                within_reach(bounds_for(hints_.past, hints_.source))))
    return false;
  compiled_.insert(batch);
  return true;
}

// A larger batch stands in meanwhile.
std::optional<int64_t> DecodeGraphs::rows_at_hand(size_t sequences) {
  const auto rows = static_cast<int64_t>(std::bit_ceil(sequences));
  if (is_compiled({rows, false})) return rows;
  for (const auto& [larger, chains] : compiled_) {
    if (larger > rows && !chains) return larger;
  }
  return std::nullopt;
}

// Every batch asks the same questions of the sizes, so the first one's guards speak for all.
bool DecodeGraphs::holds(int64_t past, int64_t source) const {
  return past > 0 && variants_.at({1, false})->guards.hold(DecoderSizes{past, 1, source}.symbols());
}

int64_t DecodeGraphs::reach(int64_t past, int64_t source, int64_t most) {
  std::vector<bool>& known = in_reach_[source];
  for (int64_t length = past; length < past + most; ++length) {
    if (length >= std::ssize(known)) known.resize(2 * length + 1);
    if (!known[length] && !holds(length, source)) return length - past;
    known[length] = true;
  }
  return most;
}

// A mask that the file computes is as long as the bound, so short sequences get a lower one.
DecoderSizes DecodeGraphs::bounds_for(int64_t past, int64_t source) const {
  const auto bound = [](int64_t length, int64_t least) {
    while (least < length) least *= 4;
    return least;
  };
  return {std::min(bound(past + 1, 4096), max_length_) - 1, 1, source > 0 ? bound(source, 64) : 0};
}

DecoderSizes DecodeGraphs::within_reach(DecoderSizes sizes) const {
  while (sizes.source > 0 && !holds(hints_.past, sizes.source)) --sizes.source;
  while (sizes.past > 0 && !holds(sizes.past, sizes.source)) --sizes.past;
  return sizes;
}

DecodeGraphs::Step DecodeGraphs::ready_for(size_t sequences, bool chains, int64_t past,
                                           int64_t source) {
  int64_t rows = chains ? kChainedRows : static_cast<int64_t>(std::bit_ceil(sequences));
  if (!chains && !compiled_.empty()) rows = rows_at_hand(sequences).value_or(rows);
  const Batch batch{rows, chains};
  DecoderSizes sizes = bounds_for(past, source);
  const Dims key{rows, chains ? 1 : 0, sizes.past, sizes.source};
  Executable* executable = executables_.find(key);
  if (executable == nullptr)
    executable = &executables_.add(key, variant_for(batch), within_reach(sizes).symbols());
  sizes = DecoderSizes::of(executable->symbols);
  require(sizes.past >= past && sizes.source >= source, Status::kUnsupported,
          "the model ties the lengths of its source and of its output together");
  if (!executable->plan) executable->build_best();
  compiled_.insert(batch);

  Residency& residency = decoder_.model->residency();
  const int64_t count = round_up(rows * decoder_.ports.vocabulary, kPortAlignment);
  std::shared_ptr<std::byte>& logits = logits_[rows];
  if (!logits) logits = residency.pool->allocate(count * (logit_bytes_ + sizeof(float)));
  const size_t states = executable->output_shapes.size() - 1;
  return {*executable, inputs_.try_emplace(key, residency, states, rows, sizes).first->second,
          logits.get(), reinterpret_cast<float*>(logits.get() + count * logit_bytes_)};
}

void DecodeGraphs::free_memory() {
  executables_.release_memory();
  compiled_.clear();  // so that no larger batch stands in
  inputs_.clear();
  logits_.clear();
}

}  // namespace reprise
