// The values of the word at Address::kCancelFlag, other than 0.
#pragma once

namespace reprise {

constexpr unsigned kStopAsked = 1;
constexpr unsigned kStopObeyed = 2;  // a loop has ended early

}  // namespace reprise
