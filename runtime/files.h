#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>

namespace reprise {

/// A whole file, mapped read-only. `data` keeps the mapping alive.
struct MappedFile {
  std::shared_ptr<std::byte> data;
  size_t size = 0;

  std::string_view view() const { return {reinterpret_cast<const char*>(data.get()), size}; }
};

MappedFile map_file(const std::string& path);

/// Writes beside `path` and renames, so that readers see the old file or the new one, never part.
/// Creates missing folders.
void write_file_atomically(const std::string& path, std::string_view contents);

}  // namespace reprise
