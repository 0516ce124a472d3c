// Which nodes Reprise takes, and in which groups.
#pragma once

#include <onnxruntime_cxx_api.h>

#include <string>
#include <vector>

namespace reprise::provider {

struct Partition {
  struct Left {
    Ort::ConstNode node;
    std::string reason;
  };

  /// Each becomes one model. No path leads out of a group and back into it.
  std::vector<std::vector<const OrtNode*>> groups;
  std::vector<Left> left;  // to the other providers
  bool draws_random_numbers = false;
};

Partition partition(Ort::ConstGraph graph);

}  // namespace reprise::provider
