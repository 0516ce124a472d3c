// What the host and draw.cu share.
#pragma once

#include "ops/primitives/sample/device/sampling.h"
#include "ops/primitives/sample/device/token_rules.h"

namespace reprise {

/// One row's part in a token loop. The pointers are into device memory.
struct Draw {
  Sampling sampling;
  TokenRules rules;
  /// The row's tokens, with room for those to come. Null where there are no rules.
  int32_t* sequence;
  /// Those of its first draw, or null if the row has a token to feed first.
  const void* first_logits;
  /// A byte for each token, set if the sequence holds it. Null where there is no penalty.
  uint8_t* seen;
  const int32_t* stop_tokens;
  int32_t stop_count;
  /// The draws that it may make, and has made. A row that only pads the batch may make none.
  int32_t budget, drawn;
};

/// In the outbox until a token takes its place.
inline constexpr int32_t kNotDrawn = -2;

struct DrawArgs {
  const void* logits;  // [rows, vocabulary]; null for the draws that precede the loop
  Draw* draws;
  int64_t* tokens;  // the step's inputs, which a draw moves on
  int64_t* places;
  float* scores;  // [rows, vocabulary], scratch
  // These three are in the host's memory.
  volatile int32_t* outbox;  // [draw, row]
  const volatile int32_t* stop;
  const volatile uint32_t* status;
  void* condition;  // of the WHILE node
};

}  // namespace reprise
