// A group of nodes as one Reprise model, which ONNX Runtime calls as one node.
#pragma once

#include <atomic>
#include <mutex>

#include "provider/settings.h"

namespace reprise::provider {

class FusedNode : public OrtNodeComputeInfo {
 public:
  /// `graph` is the group, and `node` stands for it.
  FusedNode(Ort::ConstGraph graph, Ort::ConstNode node, const Settings& settings);

 private:
  /// What one request uses. There are as many as have ever run at once.
  struct Worker {
    Handle<rp_runner> runner;
    std::vector<rp_tensor> inputs, shapes_only, outputs;
  };

  void compute(Ort::KernelContext context);
  void run(Worker& worker, Ort::KernelContext context);
  bool place_outputs(Worker& worker, Ort::KernelContext context);
  Worker take_worker();

  rp_device* device_;
  Handle<rp_model> model_;
  std::mutex mutex_;
  std::vector<Worker> idle_;
  std::atomic<bool> values_decide_shapes_ = false;
};

}  // namespace reprise::provider
