// Loads a model for one request, with inputs and outputs that the host owns.
#pragma once

#include "engine/model.h"

namespace reprise {

/// A copy of a request. The caller's names and strings must outlive it.
class HostRequest {
 public:
  HostRequest(Model& model, std::span<const InputView> given);
  /// With float32 in place of 16-bit floats.
  HostRequest in_float32() const;
  std::vector<InputView> views() const;

 private:
  std::vector<InputView> given_;
  std::vector<Tensor> tensors_;  // one for each view, empty where that is a container's
};

/// An output, or an item of one, which is then named as in "frames[2]".
struct NamedResult {
  std::string name;
  Tensor tensor;
};

/// Runs on the kernels that a prepared shape gets.
std::vector<NamedResult> run_once(const OnnxModel& file, Options options,
                                  const HostRequest& request);

}  // namespace reprise
