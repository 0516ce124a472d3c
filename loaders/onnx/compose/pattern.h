#pragma once

#include <memory>
#include <optional>
#include <string_view>

namespace reprise {

/// A regular expression over UTF-8. Matching never backtracks, and takes the longest match.
/// Thread-safe.
class Pattern {
 public:
  explicit Pattern(std::string_view expression);

  /// These take valid UTF-8 only.
  bool matches_whole(std::string_view subject) const;
  /// The first match from the byte `start` on, as a part of `subject`.
  std::optional<std::string_view> find(std::string_view subject, size_t start) const;

 private:
  std::optional<std::string_view> match(std::string_view subject, size_t start,
                                        bool anchored) const;

  std::shared_ptr<void> code_;
};

}  // namespace reprise
