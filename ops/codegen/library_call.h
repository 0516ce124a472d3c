#pragma once

#include "ops/codegen/launch.h"

namespace reprise {

/// Makes a library's launch: it writes to `out`, in the dtype of the step's first input.
using LibraryCall = std::function<Launch(const Address& out, const LibraryEpilogue&)>;
/// Whether the library can fuse this.
using LibraryFuses = std::function<bool(const LibraryEpilogue&)>;

/// The launches for a step with an epilogue: the library call with as much of the epilogue as it
/// can fuse, then a map for any rest, or to store the result as a part of a buffer.
std::vector<Launch> call_library(const Problem& problem, const LibraryFuses& fuses,
                                 const LibraryCall& call);

/// Enough for split-K's partial sums, or for the operands in another layout, with room to spare.
Workspace workspace_for(const Problem& problem, const Size& operand_elements);

/// Whether the result `x` is all of its buffer, rather than a part of a concatenation.
bool fills_buffer(const Problem& problem, const Operand& x);

inline bool is_given(const Address& address) { return address.buffer != Address::kNowhere; }

}  // namespace reprise
