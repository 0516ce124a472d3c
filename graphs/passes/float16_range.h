#pragma once

#include <mutex>
#include <unordered_map>

#include "ops/ir/builder.h"

namespace reprise {

/// What a model has learnt about which of its values float16 can hold. Thread-safe.
class Float16Range {
 public:
  /// Whether float16 can hold all of a float32 constant. Nothing if only a request can tell.
  std::optional<bool> holds(Builder& b, Value* x);

  bool has_overflowed(int node) const;
  /// Returns whether any of the nodes is new.
  bool add_overflowed(const std::set<int>& nodes);

 private:
  mutable std::mutex mutex_;
  std::set<int> overflowed_;
  std::unordered_map<int64_t, bool> held_;  // by a constant's id
};

}  // namespace reprise
