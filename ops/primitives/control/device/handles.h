// What a Control kernel may get in place of a conditional node's handle.
#pragma once

namespace reprise {

constexpr unsigned long long kNoCondition = ~0ULL;  // do the work, but decide nothing
constexpr unsigned long long kStayIdle = ~1ULL;     // do nothing at all

}  // namespace reprise
