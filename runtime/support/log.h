#pragma once

#include <functional>
#include <string>

#include "runtime/support/text.h"

namespace reprise {

/// The values are those of rp_log_level.
enum class LogLevel { kDebug, kProgress, kInfo, kWarning };
using LogSink = std::function<void(LogLevel, const std::string&)>;

/// An empty sink means stderr.
void set_log_sink(LogLevel least, LogSink sink);
void write_log(LogLevel level, const std::string& message);

template <class... Args>
void log(LogLevel level, std::string_view pattern, const Args&... arguments) {
  write_log(level, text(pattern, arguments...));
}

}  // namespace reprise
