#include "engine/generation/in_place/step_inputs.h"

#include <algorithm>
#include <cstring>

namespace reprise {
namespace {

constexpr int64_t kBlockTokens = BlockManager::kBlockTokens;
constexpr int64_t kWordBytes = sizeof(int64_t);
constexpr int64_t kRowBytes = 4 * kWordBytes + sizeof(SampleRow);
static_assert(kRowBytes % kPortAlignment == 0);

int64_t aligned_words(int64_t count) { return round_up(count, kPortAlignment / kWordBytes); }

}  // namespace

Row::Row(const Snapshot& sequence, int64_t family)
    : owner(sequence.source),
      encoded(sequence.encoded()),
      family(family),
      source(encoded != nullptr ? encoded->mask.count() : 0),
      path(round_up(source, kBlockTokens), kNoToken),
      start(std::ssize(path)) {
  path.insert(path.end(), sequence.tokens.begin(), sequence.tokens.end());
}

std::vector<int32_t> Feed::tokens() const {
  std::vector<int32_t> all(row->tokens().begin(), row->tokens().end());
  all.insert(all.end(), draft.begin(), draft.end());
  return all;
}

StepInputs::StepInputs(Residency& residency, size_t states, int64_t rows, const DecoderSizes& sizes)
    : residency_(residency),
      states_(states),
      rows_(rows),
      sizes_(sizes),
      mask_words_(aligned_words(rows * sizes.source)),
      token_words_(aligned_words(rows * sizes.count)),
      row_blocks_(ceil_div(sizes.source, kBlockTokens) +
                  ceil_div(sizes.past + sizes.count, kBlockTokens)),
      table_words_(aligned_words(rows * (1 + row_blocks_))),
      host_(DType::kUInt8,
            {rows * kRowBytes + (mask_words_ + token_words_ + 2 * table_words_) * kWordBytes}),
      device_memory_(residency.pool->allocate(host_.bytes())),
      store_results_(states > 0 ? residency.pool->allocate(rows) : nullptr),
      lists_(rows) {
  std::memset(host_.data(), 0, host_.bytes());
}

bool StepInputs::has_room_for(const DecoderSizes& sizes) const {
  return sizes.past <= sizes_.past && sizes.count <= sizes_.count && sizes.source <= sizes_.source;
}

StepInputs::Parts StepInputs::parts_of(std::byte* start) const {
  auto* tables = reinterpret_cast<int64_t*>(start);
  auto* sample_rows = reinterpret_cast<SampleRow*>(tables + 4 * rows_);
  auto* masks = reinterpret_cast<int64_t*>(sample_rows + rows_);
  int64_t* blocks = masks + mask_words_ + token_words_;
  return {tables, tables + 2 * rows_,   sample_rows, masks, masks + mask_words_,
          blocks, blocks + table_words_};
}

Io StepInputs::place(std::span<const Feed> feeds, int64_t count, void* logits) {
  const Parts host = parts_of(host_.data());
  std::vector<std::byte*> table, window_table;
  for (int64_t index = 0, first = 0; index < rows_; ++index) {
    const bool pads = index >= std::ssize(feeds);
    const Feed& feed = feeds[pads ? 0 : index];
    const Row& row = *feed.row;
    if (row.state) table.push_back(row.state->memory.get());
    const bool lists = !pads && feed.draft.empty();  // a drafted row shares the list before it
    if (lists) {
      first = std::ssize(table);
      row.lease.list_addresses(table);
      table.resize(std::min(std::ssize(table), first + row_blocks_));
    }
    if (lists && row.window.capacity() > 0) {
      window_table.resize(first);
      row.window.list_addresses(window_table);
      window_table.resize(table.size());
    }
    host.source_table[2 * index] = pads ? -1 : first;
    host.source_table[2 * index + 1] = row.past() > 0 ? row.source : 0;
    host.sequence_table[2 * index] = pads ? -1 : first + row.start / kBlockTokens;
    host.sequence_table[2 * index + 1] = feed.past();
    host.sample_rows[index] = {};
    if (row.encoded != nullptr) {
      std::copy_n(row.encoded->mask.data_as<int64_t>(), row.source,
                  host.source_masks + index * sizes_.source);
    }
    const auto unfed = feed.draft.empty() ? row.tokens().last(std::max<int64_t>(row.missing(), 1))
                                          : feed.draft.last(1);
    std::ranges::copy(unfed.first(std::min(std::ssize(unfed), count)), host.tokens + index * count);
  }
  std::memcpy(host.block_table, table.data(), table.size() * kWordBytes);
  const auto* end = reinterpret_cast<const std::byte*>(host.block_table + table.size());

  const Parts device = on_device();
  Io io;
  io.ports.inputs = {device.tokens,       device.sequence_table, device.source_table, nullptr,
                     device.source_masks, device.block_table,    device.window_table};
  io.ports.outputs = {logits};
  io.ports.outputs.resize(1 + states_, store_results_.get());
  io.copies_in = {Copy{device_memory_.get(), host_.data(), end - host_.data()}};
  if (!window_table.empty()) {
    const int64_t bytes = std::ssize(window_table) * kWordBytes;
    std::memcpy(host.window_table, window_table.data(), bytes);
    io.copies_in.push_back({device.window_table, host.window_table, bytes});
  }
  return io;
}

template <class T>
T* StepInputs::with_room(List& list, size_t count) {
  if (const size_t bytes = count * sizeof(T); bytes > list.bytes)
    list = {residency_.pool->allocate(bytes), bytes};
  return reinterpret_cast<T*>(list.memory.get());
}

template <class Items>
Items::value_type* StepInputs::sent(List& list, const Items& items, size_t spare) {
  if (items.empty()) return nullptr;
  auto* start = with_room<typename Items::value_type>(list, items.size() + spare);
  residency_.device.copy(start, items.data(), items.size() * sizeof(*start));
  return start;
}

template <class Items>
const Items::value_type* StepInputs::kept(List& list, const Items& items) {
  const auto bytes = std::as_bytes(std::span(items));
  if (items.empty() || !std::ranges::equal(bytes, list.contents)) {
    list.contents.clear();
    if (sent(list, items) == nullptr) return nullptr;
    list.contents.assign(bytes.begin(), bytes.end());
  }
  return reinterpret_cast<const Items::value_type*>(list.memory.get());
}

SampleRow& StepInputs::prepare_sampling(size_t row, const DecodeJob& job,
                                        std::span<const int32_t> tokens, int64_t vocabulary,
                                        int64_t budget) {
  constexpr int64_t kMostLogprobs = 1 << 13;  // of a row in one round
  RowLists& lists = lists_[row];
  TokenRules rules = job.rules.view();
  rules.rules = kept(lists.rules, job.rules.rules);
  rules.prefixes = kept(lists.prefixes, job.rules.prefixes);
  rules.mask = sent(lists.mask, job.rules.mask);
  const int32_t top = job.top_logprobs.value_or(0);
  budget = std::min(budget, ceil_div(kMostLogprobs, 1 + top));
  return parts_of(host_.data()).sample_rows[row] = {
             .sampling = job.sampling,
             .rules = rules,
             .sequence = is_empty(rules) ? nullptr : sent(lists.sequence, tokens, kMostSteps + 1),
             .seen = sent(lists.seen, count_tokens(tokens, vocabulary, job.sampling, job.rules)),
             .stop_tokens = kept(lists.stop_tokens, job.stop_tokens),
             .logprobs = job.top_logprobs
                             ? with_room<TokenScore>(lists.logprobs, budget * (1 + top))
                             : nullptr,
             .stop_count = static_cast<int32_t>(job.stop_tokens.size()),
             .top_logprobs = top,
             .budget = static_cast<int32_t>(budget)};
}

Sampled StepInputs::sampled(int64_t row, int64_t number, int32_t token) const {
  const SampleRow& request = parts_of(host_.data()).sample_rows[row];
  if (request.logprobs == nullptr || token == kNoToken) return {token};
  std::vector<TokenScore> logprobs(1 + request.top_logprobs);
  residency_.device.copy(logprobs.data(), request.logprobs + number * logprobs.size(),
                         logprobs.size() * sizeof(TokenScore));
  return {token, std::move(logprobs)};
}

}  // namespace reprise
