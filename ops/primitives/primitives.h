// The schema and kernels of each primitive, for registry.cpp. Each lives in the primitive's folder.
#pragma once

#include "ops/ir/registry.h"

namespace reprise {

Schema view_schema();
Schema enter_schema();
Schema if_schema();
Schema loop_schema();

#define RP_PRIMITIVES(X)               \
  X(Map, map)                          \
  X(Reduce, reduce)                    \
  X(Softmax, softmax)                  \
  X(Scan, scan)                        \
  X(Compact, compact)                  \
  X(Sort, sort)                        \
  X(Scatter, scatter)                  \
  X(Suppress, suppress)                \
  X(Control, control)                  \
  X(Norm, norm)                        \
  X(Quantise, quantise)                \
  X(Gemm, gemm)                        \
  X(Unpack, unpack)                    \
  X(Gemv, gemv)                        \
  X(GroupedGemm, grouped_gemm)         \
  X(CachedAttention, cached_attention) \
  X(StateAccess, state)                \
  X(Recurrent, recurrent)              \
  X(DeltaRule, delta_rule)             \
  X(Custom, custom)                    \
  X(Conv, conv)                        \
  X(Attention, attention)

#define RP_DECLARE(Primitive, name)     \
  Schema name##_schema();               \
  void name##_cpu(const CpuCall& call); \
  std::vector<Candidate> name##_candidates(const Problem& problem);
RP_PRIMITIVES(RP_DECLARE)
#undef RP_DECLARE

}  // namespace reprise
