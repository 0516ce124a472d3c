#pragma once

#include "request.h"

namespace reprise::python {

class Runner {
 public:
  using Results = nb::typed<nb::dict, nb::str, nb::any>;

  explicit Runner(const Model& model);

  /// An output is written to its entry in `out`, if it has one. Otherwise it is a new tensor on the
  /// model's device, or with `as_numpy` a new array.
  Results run(const Inputs& inputs, const std::optional<Inputs>& out, bool as_numpy);
  void prepare(const Inputs& inputs);
  nb::str profile_json(const Inputs& inputs);
  nb::str tune_json(const Inputs& inputs, size_t most_candidates);
  /// From any thread. While it is set, every call is cancelled.
  void set_cancelled(bool is_cancelled);

 private:
  /// Refuses a second thread, which would corrupt the runner.
  class Turn;
  /// Where an output goes. With no tensor, it borrows the runner's memory.
  struct Destination {
    std::optional<Tensor> tensor;
    nb::object callers;
  };

  std::vector<Destination> destinations_in(Request& request,
                                           const std::optional<Inputs>& out) const;
  /// Does `work`, which SIGINT cancels.
  template <class Work>
  auto interruptibly(const Work& work);
  void run_into(Request& request, std::vector<Destination>& destinations, rp_pool* pool);
  bool find_output_shapes(const Request& request);
  void allocate(Request& request, std::vector<Destination>& destinations, rp_pool* pool);

  Model model_;
  Handle<rp_runner> handle_;
  std::vector<rp_tensor> shapes_only_, outputs_;
  bool values_decide_shapes_ = false;
  bool is_busy_ = false, is_cancelled_ = false;
};

}  // namespace reprise::python
