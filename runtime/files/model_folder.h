#pragma once

#include <string>

#include "runtime/files/files.h"

namespace reprise {

/// `name` in its plainest spelling. Fails with kInvalidModel if it is absolute or climbs out.
std::string path_within_folder(const std::string& name);

/// Where the files that a model names must lie. A stranger may have chosen both the names and the
/// links that they pass through. SECURITY.md has the rules.
class ModelFolder {
 public:
  explicit ModelFolder(std::string folder) : folder_(std::move(folder)) {}
  /// The folder of this file, which may itself be a link.
  static ModelFolder around(const std::string& model_file);

  /// The path of the file `name`, with its links left in, so that its neighbours can be found.
  /// Fails with kInvalidModel if it leads out of the folder, and with kIoError if it leads nowhere.
  std::string path_of(const std::string& name) const;
  MappedFile open(const std::string& name) const { return map_file(path_of(name)); }

 private:
  std::string folder_, model_file_;
};

}  // namespace reprise
