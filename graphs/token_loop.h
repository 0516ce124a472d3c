#pragma once

#include "graphs/device.h"
#include "ops/primitives/sample/device/draw.h"

namespace reprise {

/// One graph that draws first tokens, and then repeats a decoder's step and a draw for each row
/// until a row is finished. The device never waits for the host.
class TokenLoop {
 public:
  /// Returns whether to go on.
  using Deliver = std::function<bool(int64_t row, int32_t token)>;

  virtual ~TokenLoop() = default;
  /// Belongs in a request on the executor's own stream. Delivers each token as it appears, but none
  /// that follows a fault, and returns when the graph has ended.
  virtual void run(const Deliver& deliver) = 0;
};

struct TokenLoopParts {
  Ports ports;
  int64_t most_draws;
  // As in DrawArgs.
  Draw* draws;
  int64_t* tokens;
  int64_t* places;
  float* scores;
};

/// `step` is a GPU's, and its output is the logits, [rows, vocabulary]. The loop uses the same
/// executor's arena and stream.
std::unique_ptr<TokenLoop> make_token_loop(const Replay& step, const TokenLoopParts& parts);

}  // namespace reprise
