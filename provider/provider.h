// The provider as one session has it.
#pragma once

#include "provider/gpu_memory.h"
#include "provider/partition.h"
#include "provider/settings.h"

namespace reprise::provider {

class Provider : public OrtEp {
 public:
  Provider(Settings settings, const OrtLogger* logger);

 private:
  void claim(Ort::ConstGraph graph, OrtEpGraphSupportInfo* claims);
  void report(const Partition& partition) const;

  Settings settings_;
  Ort::Logger logger_;
  /// Compile reports it, since ONNX Runtime only logs a failure to claim.
  std::optional<std::string> unknown_node_;
  RunCount runs_ = std::make_shared<std::atomic<int>>(0);
};

}  // namespace reprise::provider
