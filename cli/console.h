// Results go to stdout; remarks and progress go to stderr. Control characters are escaped in all
// three, because names come from files.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "reprise/reprise.h"
#include "runtime/support/escape.h"
#include "runtime/support/text.h"

namespace reprise::cli {

/// Prints one line. Fails if stdout cannot be written.
void print_line(std::string_view line);
/// Prints the start of a line at once. No progress is shown until print_line ends it.
void print_part(std::string_view part);

template <class... Args>
void print(std::string_view pattern, const Args&... arguments) {
  print_line(text(pattern, arguments...));
}

using Row = std::vector<std::string>;
/// `alignment` holds '<' or '>' for each column.
void print_table(std::string_view alignment, const std::vector<Row>& rows);

/// Prints "kind: message", which may have several lines.
void print_remark(std::string_view kind, std::string_view message);

/// On a terminal only. The next thing printed replaces it.
void show_progress(std::string_view step);
void clear_progress();

void show_library_log(rp_log_level least);

/// Such as "1.5 MB (1500000 bytes)".
std::string describe_bytes(uint64_t bytes);

}  // namespace reprise::cli
