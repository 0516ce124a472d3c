// What the host and sample.cu share.
#pragma once

#include "ops/primitives/sample/device/sampling.h"
#include "ops/primitives/sample/device/token_rules.h"

namespace reprise {

/// One row's part in a token loop. The pointers are into device memory.
struct alignas(16) SampleRow {
  Sampling sampling;
  TokenRules rules;
  /// The row's tokens, with room for those to come. Null where there are no rules.
  int32_t* sequence;
  /// Those of its first sample, or null if the row has a token to feed first.
  const void* first_logits;
  /// For each token. Null where there is no penalty.
  Seen* seen;
  const int32_t* stop_tokens;
  /// For each sample, its own log-probability and then the `top_logprobs` greatest. It may be null.
  TokenScore* logprobs;
  int32_t stop_count, top_logprobs;
  /// The samples that it may make, and has made. A row that only pads the batch may make none.
  int32_t budget, sampled;
};

/// In the outbox until a token takes its place.
inline constexpr int32_t kNotSampled = -2;

struct SampleArgs {
  const void* logits;  // [rows, vocabulary]; null for the samples that precede the loop
  SampleRow* sample_rows;
  int64_t* tokens;  // the step's inputs, which a sample moves on
  int64_t* sequence_table;
  float* scores;  // [rows, vocabulary], scratch
  // These three are in the host's memory.
  volatile int32_t* outbox;  // [sample, row]
  const volatile int32_t* stop;
  const volatile uint32_t* status;
  void* condition;  // of the WHILE node
};

}  // namespace reprise
