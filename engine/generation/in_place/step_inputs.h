#pragma once

#include "engine/generation/in_place/block_manager.h"
#include "engine/generation/in_place/decoder_compiler.h"
#include "engine/generation/in_place/state_cache.h"
#include "ops/primitives/sample/device/sample_args.h"

namespace reprise {

/// The most decode steps of one round. A sequence takes their blocks before it begins.
constexpr int64_t kMostSteps = 256;

/// A sequence during one round.
struct Row {
  Row(const Snapshot& sequence, int64_t family);

  /// The tokens whose keys and values are in its blocks.
  int64_t past() const { return std::max<int64_t>(computed - start, 0); }
  int64_t missing() const { return std::ssize(tokens()) - past(); }
  std::span<const int32_t> tokens() const { return std::span(path).subspan(start); }

  StateCache::Owner owner;
  const Encoded* encoded;
  int64_t family, source;
  /// What names its blocks. The cross-attention's come first, with fillers up to `start`, and so
  /// are kept for as long as any that follow.
  std::vector<int32_t> path;
  int64_t start, computed = 0;
  BlockManager::Lease lease, window;
  StateCache::Lease state;
  /// On the device: those of its next token, if none is missing.
  const std::byte* logits = nullptr;
};

/// One row of a step: a sequence, as it would be with some drafted tokens.
struct Feed {
  Row* row;
  std::span<const int32_t> draft;

  int64_t past() const { return row->past() + std::ssize(draft); }
  std::vector<int32_t> tokens() const;
};

/// The small inputs of a step and of its sampling. They are set on the host, and travel together.
class StepInputs {
 public:
  struct Parts {
    int64_t *sequence_table, *source_table;
    SampleRow* sample_rows;
    int64_t *source_masks, *tokens, *block_table, *window_table;
  };

  /// For a decoder with so many recurrent states, and rows of at most these sizes.
  StepInputs(Residency& residency, size_t states, int64_t rows, const DecoderSizes& sizes);

  bool has_room_for(const DecoderSizes& sizes) const;
  /// Feeds each row its next `count` tokens, or its last if none is missing. One with fewer ends
  /// with any tokens. The rows that pad the batch borrow the first one's lengths.
  Io place(std::span<const Feed> feeds, int64_t count, void* logits);
  /// After that: sets up at most `budget` samples for the job, which follow `tokens`.
  SampleRow& prepare_sampling(size_t row, const DecodeJob& job, std::span<const int32_t> tokens,
                              int64_t vocabulary, int64_t budget);
  /// The row's sample of that number, once its token has arrived.
  Sampled sampled(int64_t row, int64_t number, int32_t token) const;

  Parts on_device() const { return parts_of(device_memory_.get()); }

 private:
  /// The device memory behind one of a SampleRow's pointers.
  struct List {
    std::shared_ptr<std::byte> memory;
    size_t bytes = 0;
    std::vector<std::byte> contents;  // if the device only reads them
  };
  struct RowLists {
    List rules, prefixes, mask, sequence, seen, stop_tokens, logprobs;
  };

  Parts parts_of(std::byte* start) const;
  template <class T>
  T* with_room(List& list, size_t count);
  /// Null if there are no items. The list has room for `spare` more.
  template <class Items>
  Items::value_type* sent(List& list, const Items& items, size_t spare = 0);
  /// For items that the device only reads, which mostly are the last round's.
  template <class Items>
  const Items::value_type* kept(List& list, const Items& items);

  Residency& residency_;
  size_t states_;
  int64_t rows_;
  DecoderSizes sizes_;
  int64_t mask_words_, token_words_, row_blocks_, table_words_;
  Tensor host_;
  std::shared_ptr<std::byte> device_memory_, store_results_;
  std::vector<RowLists> lists_;
};

}  // namespace reprise
