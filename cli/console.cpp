#include "cli/console.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <mutex>
#include <utility>

#include "runtime/support/error.h"

namespace reprise::cli {
namespace {

std::mutex console_mutex;
bool progress_shown = false;
bool line_is_open = false;

void erase_progress() {
  if (std::exchange(progress_shown, false)) std::fputs("\r\033[K", stderr);
}

void write_out(const std::string& characters) {
  const std::scoped_lock lock(console_mutex);
  erase_progress();
  line_is_open = !characters.ends_with('\n');
  const bool written = std::fputs(characters.c_str(), stdout) >= 0 && std::fflush(stdout) == 0;
  require(written, Status::kIoError, "cannot write to standard output");
}

size_t terminal_width() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

void on_library_message(rp_log_level level, const char* message, void* /*user*/) {
  static std::string last_info;  // each case of `infer test` would name the device again
  switch (level) {
    case RP_LOG_DEBUG: print_remark("debug", message); break;
    case RP_LOG_PROGRESS: show_progress(message); break;
    case RP_LOG_WARNING: print_remark("warning", message); break;
    case RP_LOG_INFO:
      if (std::exchange(last_info, message) != message) print_remark("info", message);
  }
}

}  // namespace

void print_line(std::string_view line) { write_out(escaped(line) + "\n"); }
void print_part(std::string_view part) { write_out(escaped(part)); }

void print_table(std::string_view alignment, const std::vector<Row>& rows) {
  std::vector<size_t> widths(alignment.size());
  for (const Row& row : rows) {
    for (size_t column = 0; column < row.size(); ++column) {
      widths.at(column) = std::max(widths.at(column), row[column].size());
    }
  }
  for (const Row& row : rows) {
    std::string line;
    for (size_t column = 0; column < row.size(); ++column) {
      const std::string padding(widths[column] - row[column].size(), ' ');
      line += "  " + (alignment[column] == '<' ? row[column] + padding : padding + row[column]);
    }
    print_line(line.substr(0, line.find_last_not_of(' ') + 1));
  }
}

void print_remark(std::string_view kind, std::string_view message) {
  const std::scoped_lock lock(console_mutex);
  erase_progress();
  std::fputs(text("{}: {}\n", kind, escaped_lines(message)).c_str(), stderr);
}

void show_progress(std::string_view step) {
  if (isatty(STDERR_FILENO) == 0) return;
  const std::scoped_lock lock(console_mutex);
  if (line_is_open) return;
  erase_progress();
  std::fputs(escaped(step).substr(0, terminal_width() - 1).c_str(), stderr);
  progress_shown = true;
}

void clear_progress() {
  const std::scoped_lock lock(console_mutex);
  erase_progress();
}

void show_library_log(rp_log_level least) {
  rp_set_log_callback(least, on_library_message, nullptr);
}

std::string describe_bytes(uint64_t bytes) {
  if (bytes < 100'000) return text("{} bytes", bytes);
  return text("{:.1f} MB ({} bytes)", static_cast<double>(bytes) / 1e6, bytes);
}

}  // namespace reprise::cli
