#include "runtime/jit/arch.h"

#include <algorithm>
#include <array>
#include <bit>

namespace reprise {
namespace {

constexpr int64_t kLeastSharedBytes = 99 << 10;

// Blackwell has clusters too, but no kernel that uses them has run there.
constexpr std::array<ArchSpec, 6> kSpecs{{
    // sm, SMs, shared memory, PDL, clusters, wgmma, TMA, FP8
    {80, 108, 163 << 10, false, false, false, false, false},  // A100
    {86, 84, 99 << 10, false, false, false, false, false},    // A40, RTX 30
    {89, 128, 99 << 10, false, false, false, false, true},    // L40, RTX 40
    {90, 132, 227 << 10, true, true, true, true, true},       // H100, H200
    {100, 148, 227 << 10, true, false, false, true, true},    // B200
    {120, 170, 99 << 10, true, false, false, true, true},     // RTX 50
}};

}  // namespace

int64_t ArchSpec::share_for(int64_t items, int64_t resident, int64_t least, int64_t most) const {
  const int64_t room = resident * multiprocessors / items;
  return static_cast<int64_t>(std::bit_floor<uint64_t>(std::clamp(room, least, most)));
}

ArchSpec ArchSpec::within(const ArchSpec& other) const {
  return {architecture,
          multiprocessors,
          std::min(shared_bytes, other.shared_bytes),
          has_pdl && other.has_pdl,
          has_clusters && other.has_clusters,
          has_wgmma && other.has_wgmma,
          has_tma && other.has_tma,
          has_fp8 && other.has_fp8};
}

ArchSpec ArchSpec::portable() const { return {architecture, multiprocessors, shared_bytes}; }

ArchSpec arch_spec(int architecture) {
  ArchSpec found{architecture};
  for (const ArchSpec& spec : kSpecs) {
    if (spec.architecture == architecture) return spec;
    if (spec.architecture < architecture)
      found = {architecture, spec.multiprocessors, kLeastSharedBytes, spec.has_pdl, false,
               false,        spec.has_tma,         spec.has_fp8};
  }
  return found;
}

}  // namespace reprise
