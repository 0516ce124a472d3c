#pragma once

#include <stdexcept>
#include <string>

#include "runtime/support/text.h"

namespace reprise {

/// The values are those of rp_status.
enum class Status {
  kInvalidArgument = 2,
  kInvalidModel,
  kUnsupported,
  kBadRequest,
  kNotPrepared,
  kOutOfMemory,
  kNoDevice,
  kDeviceLost,
  kCancelled,
  kIoError,
  kInternal,
};

class Error : public std::runtime_error {
 public:
  Error(Status status, const std::string& message)
      : runtime_error(with_zeros_escaped(message)), status_(status) {}
  Status status() const { return status_; }

 private:
  /// what() would end at a zero byte in a name, and lose the cause.
  static std::string with_zeros_escaped(std::string_view message) {
    std::string whole;
    for (const char& byte : message) whole += byte == 0 ? "\\x00" : std::string_view(&byte, 1);
    return whole;
  }

  Status status_;
};

template <class... Args>
[[noreturn, gnu::cold, gnu::noinline]] void fail(Status status, std::string_view pattern,
                                                 const Args&... arguments) {
  throw Error(status, text(pattern, arguments...));
}

/// Fails unless `condition` holds. The message is formatted only then.
template <class... Args>
void require(bool condition, Status status, std::string_view pattern, const Args&... arguments) {
  if (!condition) [[unlikely]] {
    fail(status, pattern, arguments...);
  }
}

/// Runs `work`, and puts `context` in front of the message of any Error that it throws.
template <class Work>
decltype(auto) with_context(std::string_view context, Work&& work) {
  try {
    return work();
  } catch (const Error& error) {
    fail(error.status(), "{}: {}", context, error.what());
  }
}

}  // namespace reprise
