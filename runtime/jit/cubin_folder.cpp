#include "runtime/jit/cubin_folder.h"

#include <fnmatch.h>

#include <algorithm>
#include <filesystem>
#include <vector>

#include "runtime/files/sealed_file.h"
#include "runtime/support/error.h"
#include "runtime/support/log.h"

namespace reprise {
namespace {

namespace fs = std::filesystem;

/// An entry is good under one name only.
std::string format_for(std::string_view key) { return text("reprise-cubin 1 {}", key); }

/// Whether it is an entry, or the draft of one. The folder may hold other people's files too.
bool is_ours(const fs::path& path) {
  constexpr size_t kKeyDigits = 32;
  static const std::string entry =
      text("*-{}.cubin", join(std::vector<std::string>(kKeyDigits, "[0-9a-f]"), ""));
  const std::string name = path.filename();
  return name.starts_with(".draft-") || fnmatch(entry.c_str(), name.c_str(), 0) == 0;
}

/// To the hour. A read-only entry is left as it is.
void mark_used(const fs::path& path) {
  std::error_code ignored;
  const auto now = fs::file_time_type::clock::now();
  if (fs::last_write_time(path, ignored) < now - std::chrono::hours(1) &&
      (fs::status(path, ignored).permissions() & fs::perms::owner_write) != fs::perms::none)
    fs::last_write_time(path, now, ignored);
}

}  // namespace

CubinFolder::CubinFolder(const std::string& cache_folder, uint64_t most_bytes)
    : folder_(cache_folder.empty() ? "" : cache_folder + "/kernels"), most_bytes_(most_bytes) {}

std::string CubinFolder::path_of(std::string_view label, std::string_view key) const {
  return text("{}/{}-{}.cubin", folder_, label, key);
}

std::optional<std::string> CubinFolder::read(std::string_view label, std::string_view key) const {
  if (folder_.empty()) return std::nullopt;
  const std::string path = path_of(label, key);
  std::optional<std::string> cubin = read_sealed(path, format_for(key));
  if (cubin) mark_used(path);
  return cubin;
}

void CubinFolder::write(std::string_view label, std::string_view key,
                        std::string_view cubin) const {
  if (folder_.empty()) return;
  try {
    write_sealed(path_of(label, key), format_for(key), cubin);
    // Listing a full folder is slow, and processes share no count. So the key, as a die, picks one
    // write for each 32nd of the limit.
    const uint64_t roll = std::hash<std::string_view>()(key) % (most_bytes_ / 32 + 1);
    if (roll < cubin.size()) trim();
  } catch (const std::runtime_error& error) {
    log(LogLevel::kDebug, "the kernel cache is not kept up: {}", error.what());
  }
}

void CubinFolder::trim() const {
  struct File {
    fs::file_time_type used;
    uint64_t bytes;
    fs::path path;
  };
  std::vector<File> files;
  std::error_code gone;  // another process may be trimming too
  for (const fs::directory_entry& entry : fs::directory_iterator(folder_)) {
    if (!is_ours(entry.path())) continue;
    const uint64_t bytes = entry.file_size(gone);
    if (!gone) files.push_back({entry.last_write_time(gone), bytes, entry.path()});
  }
  std::ranges::sort(files, std::greater(), &File::used);
  uint64_t total = 0;
  for (const File& file : files) {
    total += file.bytes;
    if (total > most_bytes_) fs::remove(file.path, gone);
  }
}

}  // namespace reprise
