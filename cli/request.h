// Requests for timing: made-up inputs, in buffers on the host or the device.
#pragma once

#include "cli/library.h"

namespace reprise::cli {

/// Gives data to the inputs that have none: seeded normal noise for floats, and ones otherwise.
std::vector<Tensor> with_default_values(std::vector<Tensor> inputs);

/// One request with buffers of its own. The model must outlive it.
class Request {
 public:
  Request(const Model& model, const std::vector<Tensor>& inputs, rp_memory memory);
  Request(const Request&) = delete;
  Request& operator=(const Request&) = delete;

  /// Runs into the runner's memory, and then allocates outputs of the sizes that came out, unless
  /// those depend on values. Returns the microseconds of the run.
  double run_first(const Runner& runner);
  /// Runs into its own outputs, if it has any.
  void run(const Runner& runner);
  void prepare(const Runner& runner) const;
  /// The library's JSON.
  std::string profile(const Runner& runner) const;
  std::string tune(const Runner& runner, size_t most_candidates) const;

 private:
  void* allocate(size_t bytes);
  bool sizes_depend_on_values(const Runner& runner) const;

  rp_model* model_;
  rp_memory memory_;
  std::vector<Tensor> sources_;  // they own the inputs' shapes
  std::vector<std::shared_ptr<void>> buffers_;
  std::vector<rp_tensor> inputs_;
  std::vector<rp_tensor> outputs_;
  bool borrows_ = true;
};

}  // namespace reprise::cli
