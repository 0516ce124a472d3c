#include "runtime/devices/node_kind.h"

#include <array>

#include "runtime/support/error.h"

namespace reprise {

using enum NodeKind;

const char* to_string(NodeKind kind) {
  static constexpr std::array kNames = {"empty",    "kernel",       "memcpy",      "memset",
                                        "callback", "event record", "event wait",  "allocation",
                                        "free",     "child graph",  "conditional", "foreign"};
  return kNames.at(static_cast<size_t>(kind));
}

void require_allowed_in_body(NodeKind kind) {
  require(kind == kEmpty || kind == kKernel || kind == kMemcpy || kind == kMemset ||
              kind == kChild || kind == kConditional,
          Status::kInvalidArgument, "CUDA allows no {} node inside a conditional body", kind);
}

void require_allowed_in_child(NodeKind kind) {
  require(kind != kAllocation && kind != kFree && kind != kConditional, Status::kInvalidArgument,
          "CUDA allows no {} node inside a child graph", kind);
}

void require_changeable(NodeKind actual, NodeKind given) {
  require(actual == given, Status::kInvalidArgument,
          "the node's kind is {}, so it cannot take the parameters of the kind {}", actual, given);
}

}  // namespace reprise
