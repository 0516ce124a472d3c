#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "graphs/passes/precision.h"
#include "runtime/jit/arch.h"
#include "runtime/tensors/tensor.h"

namespace reprise {

class Pool;
struct LoweringLog;

/// include/reprise/reprise.h describes each.
struct Options {
  enum class DeviceKind { kAuto, kCpu, kCuda };

  DeviceKind device = DeviceKind::kAuto;
  int ordinal = 0;
  std::string cache_dir = default_cache_dir();
  Precision precision = Precision::kFloat32;
  std::vector<std::string> keep_float32, outputs, backends, manifests;
  std::map<std::string, Tensor> constants;  // by the name of the input that each replaces
  uint64_t memory_limit = 0;                // in bytes; 0 for none
  int timeout_ms = 0;                       // 0 for none
  bool strict_shapes = false, fuse = true, portable = false, self_check = false;
  bool deterministic = false, skip_padding = false;
  std::optional<ArchSpec> plan_for;
  std::optional<uint64_t> seed;
  /// For a generator; include/reprise/generate.h describes these.
  std::optional<int> max_sequences, max_length;
  bool share_prefixes = true, speculate = true;
  int64_t default_max_new_tokens = INT64_MAX;
  bool stepwise = false;
  /// The source of the model's memory, or null for one of its own. It must be on `device`.
  std::shared_ptr<Pool> pool;
  LoweringLog* lowering_log = nullptr;

  void set(std::string_view key, const std::string& value);
  /// What `portable` and `plan_for` leave of a card.
  ArchSpec usable_part(const ArchSpec& card) const;
  static std::string default_cache_dir();
};

/// Nothing unless `name` is such as "sm_90", and there are kernels for that card.
std::optional<ArchSpec> parse_architecture(std::string_view name);

}  // namespace reprise
