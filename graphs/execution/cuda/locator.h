#pragma once

#include "graphs/execution/executor.h"
#include "runtime/cuda/driver.h"

namespace reprise::cuda {

/// An executor's memory that launches name.
struct ExecutorMemory {
  CUdeviceptr arena, status_word;
  CUdeviceptr cancel_flag;  // loops end early once this word is not 0
};

/// What a plan's addresses and sizes stand for in one request. The plan must outlive it.
class Locator {
 public:
  /// At the plan's own sizes.
  Locator(const Plan& plan, Residency& residency, const ExecutorMemory& memory, Ports ports);

  CUdeviceptr operator()(const Address& address) const;
  uint64_t value_of(const Word& word) const;
  Symbols symbols() const { return sizing().symbols; }
  const Sizing& sizing() const { return resized ? *resized : plan_; }

  ExecutorMemory memory;
  Ports ports;
  std::shared_ptr<const Sizing> resized;

 private:
  const Plan& plan_;
  std::vector<CUdeviceptr> constants_;  // by buffer
};

}  // namespace reprise::cuda
