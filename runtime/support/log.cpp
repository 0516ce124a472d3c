#include "runtime/support/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <array>
#include <mutex>

#include "runtime/support/escape.h"

namespace reprise {
namespace {

struct Logging {
  std::recursive_mutex mutex;
  LogLevel least = LogLevel::kInfo;
  LogSink sink;
  // Not in spdlog's registry, which belongs to the host program.
  spdlog::logger console{"reprise", std::make_shared<spdlog::sinks::stderr_sink_st>()};

  Logging() {
    console.set_pattern("%n: %l: %v");
    console.set_level(spdlog::level::trace);
  }
};

Logging& logging() {
  static auto* instance = new Logging;  // never destroyed: other threads may log during exit
  return *instance;
}

}  // namespace

void set_log_sink(LogLevel least, LogSink sink) {
  const std::scoped_lock lock(logging().mutex);
  logging().least = least;
  logging().sink = std::move(sink);
}

void write_log(LogLevel level, const std::string& message) {
  static constexpr std::array kLevels = {spdlog::level::debug, spdlog::level::info,
                                         spdlog::level::info, spdlog::level::warn};
  Logging& state = logging();
  const std::scoped_lock lock(state.mutex);
  if (level < state.least) return;
  const std::string safe = escaped_lines(message);
  if (state.sink) {
    state.sink(level, safe);
  } else {
    state.console.log(kLevels.at(static_cast<size_t>(level)), spdlog::string_view_t(safe));
  }
}

}  // namespace reprise
