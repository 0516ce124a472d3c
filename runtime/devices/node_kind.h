// The kinds of node in an explicit graph, and where CUDA allows each.
#pragma once

namespace reprise {

/// The values are those of rp_node_kind.
enum class NodeKind {
  kEmpty,
  kKernel,
  kMemcpy,
  kMemset,
  kCallback,
  kEventRecord,
  kEventWait,
  kAllocation,
  kFree,
  kChild,
  kConditional,
  kOther,
};

const char* to_string(NodeKind kind);

// These fail with kInvalidArgument, and name the kind.
void require_allowed_in_body(NodeKind kind);
void require_allowed_in_child(NodeKind kind);
/// `given` are the parameters that a node of the kind `actual` is to get after instantiation.
void require_changeable(NodeKind actual, NodeKind given);

}  // namespace reprise
