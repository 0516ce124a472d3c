#pragma once

#include "engine/generation/stepper.h"
#include "engine/runner/runner.h"

namespace reprise {

/// A cache's tensor on the device, and a second buffer for the next step to write.
class CacheTensor {
 public:
  /// Makes the spare buffer large enough for this shape.
  OutputView spare_for(Residency& residency, DType dtype, const Dims& shape);
  /// Makes what was written to the spare buffer the tensor's value.
  void flip();

  CacheTensor copy(Residency& residency) const;

  bool has_value() const { return has_value_; }
  InputView view() const { return current_.view(); }

 private:
  struct Buffer : DeviceTensor {
    int64_t bytes = -1;
  };

  Buffer current_, spare_;
  bool has_value_ = false;
};

/// One sequence's caches, by CachePorts::name.
using CacheTensors = std::map<std::string, CacheTensor>;

/// The inputs, by port, that the host makes for `tokens`, which follow `past` others. They include
/// an empty tensor for each cache that has no value.
std::map<int, Tensor> host_inputs(const OnnxModel& file, const DecoderPorts& ports,
                                  std::span<const int32_t> tokens, int64_t past,
                                  const Encoded* encoded, const CacheTensors& caches);

/// Runs a decoder's file as it is written, on one sequence at a time.
class DecoderRunner {
 public:
  explicit DecoderRunner(const Decoder& decoder) : ports_(decoder.ports), runner_(decoder.model) {}

  /// Runs `tokens`, which follow `past` others, and returns the logits of the last. A cache with no
  /// value is given as an empty one. The presents replace the caches, but for cross caches that
  /// have a value already.
  std::vector<float> run(std::span<const int32_t> tokens, int64_t past, const Encoded* encoded,
                         CacheTensors& caches);

  const DecoderPorts& ports() const { return ports_; }

 private:
  std::vector<float> last_logits(DType dtype, const Dims& shape, const void* data);

  DecoderPorts ports_;
  Runner runner_;
};

}  // namespace reprise
