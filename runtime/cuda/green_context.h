// Green contexts keep our captures out of the host program's way.
//
// If any thread waits for the whole device while a stream of the primary context is being captured,
// the wait fails, the capture breaks, and the driver can crash. That wait passes over captures in a
// green context, which shares the primary's memory and kernels.
#pragma once

#include <functional>

#include "runtime/cuda/driver.h"

namespace reprise::cuda {

/// Calls `create` in a new green context that has all the SMs, or in the current context if the
/// driver offers none. The context is never destroyed, and is for one thread at a time, so this is
/// for what `borrow_handle` lends.
void in_new_green_context(const std::function<void()>& create);

/// Gives a node that was captured in such a context to the current one. Otherwise its edges would
/// cross contexts, which is slow, and which a conditional body forbids.
void adopt(CUgraphNode node);

}  // namespace reprise::cuda
