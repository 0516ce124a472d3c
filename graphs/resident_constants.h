#pragma once

#include <mutex>
#include <unordered_map>

#include "graphs/device.h"

namespace reprise {

/// Where each constant lies on a device. Thread-safe.
class ResidentConstants {
 public:
  explicit ResidentConstants(DeviceCounters& counters) : counters_(counters) {}

  /// Null if it is not there.
  std::byte* find(const Constant& constant);
  /// Keeps `memory`, of which the constant takes `bytes`, for as long as the constant lives.
  void add(const ConstantPtr& constant, std::shared_ptr<std::byte> memory, int64_t bytes);
  /// Lets go of the memory of constants that have ended.
  void sweep();

 private:
  struct Resident {
    std::weak_ptr<const Constant> constant;
    std::shared_ptr<std::byte> memory;
    int64_t bytes;
  };

  DeviceCounters& counters_;
  std::mutex mutex_;
  std::unordered_map<int64_t, Resident> by_id_;
};

}  // namespace reprise
