#pragma once

#include "loaders/onnx/import.h"

namespace reprise {

/// Successive nodes whose NonZeros need not end a stage. It sees each node before the importer
/// does. What does not fit fails with kUnsupported, and the run must then be lowered in the
/// ordinary way.
class NodeRun {
 public:
  virtual ~NodeRun() = default;

  /// Whether the node of this number belongs to it too.
  virtual bool goes_on(int node) const = 0;
  /// The node's result, or null if it is for its importer.
  virtual Value* lower(const Import& in) = 0;
  /// `live` are the values that outlast the run.
  virtual void finish(std::span<Value* const> live) const = 0;
};

}  // namespace reprise
