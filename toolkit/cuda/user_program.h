#pragma once

#include <map>
#include <optional>

#include "engine/options.h"
#include "runtime/cuda/nvrtc.h"

namespace reprise::cuda {

/// The host program's CUDA source, and what came of compiling it last.
class UserProgram {
 public:
  /// The values are those of rp_pch_status.
  enum class PchStatus { kNotAttempted, kCreated, kUsed, kFailed };
  struct Result : Compilation {
    int architecture = 0;
    PchStatus pch = PchStatus::kNotAttempted;
    bool was_cached = false;
  };

  UserProgram(std::string name, std::string source)
      : name_(std::move(name)), source_(std::move(source)) {}

  void add_header(const std::string& name, std::string contents);
  /// include/reprise/program.h lists the keys.
  void set(std::string_view key, const std::string& value);

  /// Fails with kInvalidArgument and the log if the source is wrong.
  void compile(int architecture);
  /// Compiles only if something has changed.
  const std::string& cubin(int architecture);
  const Result& result() const { return result_; }

 private:
  /// A hash of all but the source that decides the cubin. Nothing if some of that is out of sight.
  std::optional<std::string> surroundings(int architecture) const;
  Result run_with_pch(int architecture, const std::optional<std::string>& known) const;
  Compilation run(int architecture, const std::string& pch_flag) const;

  std::string name_, source_;
  std::map<std::string, std::string> headers_;
  std::vector<std::string> flags_;
  std::string cache_dir_ = Options::default_cache_dir(), create_pch_, use_pch_;
  Result result_;
};

}  // namespace reprise::cuda
