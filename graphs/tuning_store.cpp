#include "graphs/tuning_store.h"

#include <filesystem>

#include "runtime/files/sealed_file.h"
#include "runtime/support/error.h"
#include "runtime/support/log.h"

namespace reprise {
namespace {
constexpr std::string_view kFormat = "reprise-tuning 1";
}

TuningStore::TuningStore(const std::string& cache_folder, std::function<std::string()> setting)
    : folder_(cache_folder.empty() ? "" : cache_folder + "/tuning"), setting_(std::move(setting)) {}

std::string TuningStore::path_of(const std::string& problem) {
  if (setting_hash_.empty()) setting_hash_ = content_hash(setting_());
  return text("{}/{}/{}", folder_, setting_hash_, content_hash(problem));
}

// An entry holds the problem on one line and the winner on the next.
std::optional<std::string> TuningStore::winner(const std::string& problem) {
  const std::scoped_lock lock(mutex_);
  if (const auto found = known_.find(problem); found != known_.end()) return found->second;
  std::error_code ignored;
  const auto exists = [&](const std::string& path) {
    return std::filesystem::exists(path, ignored);
  };
  if (!exists(folder_) || !exists(path_of(problem))) return std::nullopt;
  const std::vector<std::string> lines =
      split(read_sealed(path_of(problem), kFormat).value_or(""), '\n');
  if (lines.size() != 2 || lines[0] != problem) return std::nullopt;
  return known_[problem] = lines[1];
}

void TuningStore::record(const std::string& problem, const std::string& winner) {
  const std::scoped_lock lock(mutex_);
  known_[problem] = winner;
  try {
    if (!folder_.empty())
      write_sealed(path_of(problem), kFormat, text("{}\n{}\n", problem, winner));
  } catch (const Error& error) {
    log(LogLevel::kWarning, "a tuning result will not outlast this process: {}", error.what());
  }
}

}  // namespace reprise
