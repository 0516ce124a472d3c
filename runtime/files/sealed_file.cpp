#include "runtime/files/sealed_file.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "runtime/files/files.h"
#include "runtime/support/error.h"

namespace reprise {
namespace {

std::string first_line(std::string_view format, std::string_view payload) {
  return text("{} {}\n", format, content_hash(payload));
}

}  // namespace

std::string content_hash(std::string_view bytes) {
  const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
  return text("{:016x}{:016x}", hash.high64, hash.low64);
}

std::optional<std::string> read_sealed(const std::string& path, std::string_view format) {
  try {
    const MappedFile file = map_file(path);
    std::string payload(file.view().substr(file.view().find('\n') + 1));
    if (file.view().starts_with(first_line(format, payload))) return payload;
    return std::nullopt;
  } catch (const Error&) {
    return std::nullopt;
  }
}

void write_sealed(const std::string& path, std::string_view format, std::string_view payload) {
  write_file_atomically(path, first_line(format, payload).append(payload));
}

}  // namespace reprise
