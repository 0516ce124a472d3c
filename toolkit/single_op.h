#pragma once

#include <list>

#include "toolkit/prepared_model.h"

namespace reprise {

/// One operator on arrays. It runs as a model of one node, so it is lowered, fused and dispatched
/// to the registry's kernels as it would be in a file.
class SingleOp {
 public:
  using Arrays = std::vector<std::optional<Array>>;

  /// `name` has its domain in front, outside the standard one.
  explicit SingleOp(const std::string& name);

  void set(const std::string& attribute, Attribute value);
  void set_input(size_t index, const Dims& values);

  /// Allocates the outputs that are missing. A null stream blocks.
  void call(const Arrays& inputs, Arrays& outputs, Stream* stream);
  void check();

 private:
  struct Ready {
    std::string key;
    std::unique_ptr<PreparedModel> prepared;
  };
  OnnxModel model_for(const Arrays& inputs, size_t output_count) const;
  PreparedModel& ready_for(const Arrays& inputs, std::span<const Array> ports, size_t output_count,
                           Device& device, bool is_captured);

  Node node_;
  std::map<size_t, Tensor> constants_;
  int version_ = 0;         // of the two above
  std::list<Ready> ready_;  // most recently used first
};

}  // namespace reprise
