#include "graphs/tuning_store.h"

#include <filesystem>

#include "runtime/error.h"
#include "runtime/log.h"
#include "runtime/sealed_file.h"

namespace reprise {
namespace {
constexpr std::string_view kFormat = "reprise-tuning 1";
}

TuningStore::TuningStore(const std::string& cache_folder, const std::string& setting)
    : folder_(cache_folder.empty() ? ""
                                   : text("{}/tuning/{}", cache_folder, content_hash(setting))) {}

// An entry holds the problem on one line and the winner on the next.
std::optional<std::string> TuningStore::winner(const std::string& problem) {
  const std::scoped_lock lock(mutex_);
  if (const auto found = known_.find(problem); found != known_.end()) return found->second;
  const std::string path = folder_ + "/" + content_hash(problem);
  std::error_code ignored;
  if (folder_.empty() || !std::filesystem::exists(path, ignored)) return std::nullopt;
  const std::vector<std::string> lines = split(read_sealed(path, kFormat).value_or(""), '\n');
  if (lines.size() != 2 || lines[0] != problem) return std::nullopt;
  return known_[problem] = lines[1];
}

void TuningStore::record(const std::string& problem, const std::string& winner) {
  const std::scoped_lock lock(mutex_);
  known_[problem] = winner;
  try {
    if (!folder_.empty())
      write_sealed(folder_ + "/" + content_hash(problem), kFormat,
                   text("{}\n{}\n", problem, winner));
  } catch (const Error& error) {
    log(LogLevel::kWarning, "a tuning result will not outlast this process: {}", error.what());
  }
}

}  // namespace reprise
