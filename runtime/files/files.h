#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "runtime/support/error.h"

namespace reprise {

class Mapping;

/// A whole file, read-only. Anyone may write over a mapped file, so read it inside read_mapped().
struct MappedFile {
  std::shared_ptr<std::byte> data;
  size_t size = 0;
  /// `data` keeps it alive. Null if `data` is a copy, as it is of a small file.
  Mapping* mapping = nullptr;

  std::string_view view() const { return {reinterpret_cast<const char*>(data.get()), size}; }
};

/// Refuses all but a regular file.
MappedFile map_file(const std::string& path);

/// Calls `read`, and fails with kIoError if any of the files has changed by the time that it ends,
/// whatever else went wrong. Until then, `read` may see any bytes at all.
void read_mapped(std::span<const MappedFile> files, const std::function<void()>& read);

/// What `parse` makes of one version of the file's bytes. Its errors are prefixed with `path`.
template <class Parse>
auto parse_file(const std::string& path, const Parse& parse) {
  const MappedFile file = map_file(path);
  std::optional<decltype(parse(file.view()))> result;
  read_mapped({&file, 1}, [&] { with_context(path, [&] { result = parse(file.view()); }); });
  return *std::move(result);
}

/// Writes beside `path` and renames, so that readers see the old file or the new one, never part.
/// Creates missing folders.
void write_file_atomically(const std::string& path, std::string_view contents);

}  // namespace reprise
