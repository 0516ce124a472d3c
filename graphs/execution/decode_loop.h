#pragma once

#include "graphs/execution/executor.h"
#include "ops/primitives/sample/device/sample_args.h"

namespace reprise {

/// One graph that samples first tokens, and then repeats a decode step and a sample for each row
/// until a row is finished. The device never waits for the host.
class DecodeLoop : public Replay {
 public:
  /// Returns whether to go on.
  using Deliver = std::function<bool(int64_t row, int32_t token)>;

  /// After a launch on the executor's own stream: delivers each token as it appears, but none that
  /// follows a fault, and returns when the graph has ended.
  virtual void follow(const Deliver& deliver) = 0;
};

struct DecodeLoopParts {
  Ports ports;
  int64_t most_tokens;
  // As in SampleArgs.
  SampleRow* sample_rows;
  int64_t* tokens;
  int64_t* sequence_table;
  float* scores;
};

/// `step` is a GPU's, and its output is the logits, [rows, vocabulary]. The loop uses the same
/// executor's arena and stream.
std::unique_ptr<DecodeLoop> make_decode_loop(const Replay& step, const DecodeLoopParts& parts);

}  // namespace reprise
