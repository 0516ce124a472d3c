#pragma once

#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <unordered_map>

namespace reprise {

/// The tuner's winners, in memory and as one small file for each problem, so that racing processes
/// never lose each other's results and a folder can be shipped read-only. Thread-safe.
class TuningStore {
 public:
  /// `setting` names the card and software; results for any other are not seen. It is asked only
  /// once there are results.
  TuningStore(const std::string& cache_folder, std::function<std::string()> setting);

  std::optional<std::string> winner(const std::string& problem);
  /// A folder that cannot be written gets a warning.
  void record(const std::string& problem, const std::string& winner);

 private:
  std::string path_of(const std::string& problem);

  std::string folder_, setting_hash_;
  std::function<std::string()> setting_;
  std::mutex mutex_;
  std::unordered_map<std::string, std::string> known_;
};

}  // namespace reprise
