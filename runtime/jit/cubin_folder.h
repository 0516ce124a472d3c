#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace reprise {

/// The cubins in a cache folder. Any number of threads and processes may share them. A folder that
/// cannot be read or written, or a damaged entry, costs only time.
class CubinFolder {
 public:
  static constexpr uint64_t kMostBytes = uint64_t{1} << 30;

  /// An empty `cache_folder` keeps nothing. Beyond about `most_bytes`, the cubins that have gone
  /// unused for longest are deleted.
  explicit CubinFolder(const std::string& cache_folder, uint64_t most_bytes = kMostBytes);

  /// `key` is a content_hash of all that the cubin depends on. `label` is for people.
  std::optional<std::string> read(std::string_view label, std::string_view key) const;
  void write(std::string_view label, std::string_view key, std::string_view cubin) const;

 private:
  std::string path_of(std::string_view label, std::string_view key) const;
  void trim() const;

  std::string folder_;
  uint64_t most_bytes_;
};

}  // namespace reprise
