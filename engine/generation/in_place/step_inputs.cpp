#include "engine/generation/in_place/step_inputs.h"

namespace reprise {
namespace {

constexpr int64_t kWordBytes = sizeof(int64_t);
constexpr int64_t kRowBytes = 4 * kWordBytes + sizeof(SampleRow);
static_assert(kRowBytes % kPortAlignment == 0);

}  // namespace

StepInputs::StepInputs(Residency& residency, int64_t rows, int64_t tokens)
    : residency_(residency),
      rows_(rows),
      host_(DType::kUInt8, {rows * kRowBytes + std::max(rows, tokens) * kWordBytes}),
      device_memory_(residency.pool->allocate(host_.bytes())),
      lists_(rows) {}

StepInputs::Parts StepInputs::parts_of(std::byte* start) const {
  auto* sequence_table = reinterpret_cast<int64_t*>(start);
  auto* sample_rows = reinterpret_cast<SampleRow*>(sequence_table + 4 * rows_);
  return {sequence_table, sequence_table + 2 * rows_, sample_rows,
          reinterpret_cast<int64_t*>(sample_rows + rows_)};
}

void StepInputs::place(int64_t row, int slot, int64_t past, int64_t source) {
  const Parts parts = on_host();
  parts.sequence_table[2 * row] = parts.source_table[2 * row] = slot;
  parts.sequence_table[2 * row + 1] = past;
  parts.source_table[2 * row + 1] = past > 0 ? source : 0;
  parts.sample_rows[row] = {};
  parts.tokens[row] = 0;
}

template <class T>
T* StepInputs::sent(List& list, const std::vector<T>& items, size_t spare) {
  if (items.empty()) return nullptr;
  if (const size_t bytes = (items.size() + spare) * sizeof(T); bytes > list.bytes)
    list = {residency_.pool->allocate(bytes), bytes};
  residency_.device.copy(list.memory.get(), items.data(), items.size() * sizeof(T));
  return reinterpret_cast<T*>(list.memory.get());
}

SampleRow& StepInputs::prepare_sampling(int64_t row, const DecodeJob& job, int64_t vocabulary) {
  std::vector<uint8_t> seen;
  if (job.sampling.repetition_penalty != 1) {
    seen.resize(vocabulary);
    for (const int32_t token : job.tokens) seen[token] = 1;
  }
  RowLists& lists = lists_[row];
  TokenRules rules = job.rules.view();
  rules.rules = sent(lists.rules, job.rules.rules);
  rules.prefixes = sent(lists.prefixes, job.rules.prefixes);
  on_host().tokens[row] = job.tokens.back();
  return on_host().sample_rows[row] = {
             .sampling = job.sampling,
             .rules = rules,
             .sequence = is_empty(rules) ? nullptr : sent(lists.sequence, job.tokens, job.budget),
             .seen = sent(lists.seen, seen),
             .stop_tokens = sent(lists.stop_tokens, job.stop_tokens),
             .stop_count = static_cast<int32_t>(job.stop_tokens.size())};
}

Copy StepInputs::upload(int64_t tokens) const {
  return {device_memory_.get(), host_.data(), rows_ * kRowBytes + tokens * kWordBytes};
}

}  // namespace reprise
