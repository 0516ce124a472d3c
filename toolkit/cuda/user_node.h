// The host program's work on arrays, checked and put in terms of graph nodes.
#pragma once

#include <set>

#include "toolkit/cuda/kernel.h"

namespace reprise::cuda {

/// What must live as long as some nodes can run.
struct Uses {
  std::vector<KeepAlive> things;
  std::set<std::shared_ptr<Storage>> storages;

  void add(const Uses& more);
};

struct UserNode {
  NodeWork work;
  Uses uses;
  /// The GPU whose graphs it can go into; null for any.
  const Device* gpu = nullptr;

  void require_on(const Device& graphs_gpu) const;
};

/// It points into `call`.
UserNode kernel_node(KernelCall& call);
UserNode memcpy_node(const Array& to, const Array& from);
UserNode memset_node(const Array& to, double value);
UserNode callback_node(std::function<void()> function);
/// `kind` is kEventRecord or kEventWait.
UserNode event_node(NodeKind kind, const std::shared_ptr<reprise::Event>& event);

}  // namespace reprise::cuda
