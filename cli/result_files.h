// Every result that `infer` writes goes through here, so that none costs the user another file.
#pragma once

#include "cli/library.h"

namespace reprise::cli {

/// The files that a command reads, which it must not change.
class Sources {
 public:
  /// `inputs` are as --input takes them. External data counts too.
  Sources(const std::string& model, const std::vector<std::string>& inputs);

  /// Fails if `path` is one of them by any name, or is there but is no regular file.
  void require_replaceable(const std::string& path) const;

 private:
  std::vector<std::string> paths_;
};

/// Writes an .npy file in one step. Under another extension, it replaces no other kind of file.
void write_result(const std::string& path, const Tensor& tensor, const Sources& sources);

/// Fails if two of these outputs could not both be written, as far as is known before a run.
void require_distinct_files(const std::vector<Declared>& outputs);

/// Writes an .npy file for each tensor of the outputs, and removes those that an earlier run wrote
/// for items that they now lack. If any file cannot be written, nothing changes.
void write_results(const std::string& folder, const std::vector<Declared>& outputs,
                   const std::vector<Datum>& results, const Sources& sources);

}  // namespace reprise::cli
