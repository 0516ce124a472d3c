#pragma once

#include "engine/request.h"
#include "graphs/padding/padding.h"

namespace reprise {

/// The two inputs that TokenPacking describes, for one runner's requests.
class TokenSpans {
 public:
  /// Whether packing a batch of this many rows down to `kept` pays for its extra launches.
  static bool is_worth_packing(int64_t rows, int64_t kept, bool on_cpu);

  /// Reads the request's mask, which may be on `device`, and adds the two inputs to the request if
  /// that is worth it.
  bool add_to(Request& request, const TokenPacking& packing, const Device& device, bool on_cpu);
  /// Whether to read a mask from the device, which a run of full batches makes ever rarer.
  bool is_time_to_read() { return unread_left_ == 0 || unread_left_-- == 0; }
  int64_t count() const { return tokens_shape_[1]; }

 private:
  bool find_spans(const Tensor& mask, const TokenPacking& packing);

  std::vector<int32_t> spans_, tokens_;
  std::array<int64_t, 2> spans_shape_{}, tokens_shape_{};
  int unread_ = 0, unread_left_ = 0;
};

}  // namespace reprise
