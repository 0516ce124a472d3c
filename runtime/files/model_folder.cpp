#include "runtime/files/model_folder.h"

#include <algorithm>
#include <filesystem>

#include "runtime/files/open_file.h"

namespace reprise {
namespace {

namespace fs = std::filesystem;

fs::path without_links(const fs::path& path) {
  std::error_code error;
  fs::path real = fs::canonical(path.empty() ? "." : path, error);
  if (error) fail_io("open", path, error.value());
  return real;
}

bool is_within(const fs::path& path, const fs::path& folder) {
  return std::ranges::mismatch(folder, path).in1 == folder.end();
}

bool is_hub_repository(const fs::path& folder) {
  const std::string name = folder.filename();
  return name.starts_with("models--") || name.starts_with("datasets--") ||
         name.starts_with("spaces--");
}

/// Repositories share large files as CACHE/blobs/01/0123..., named by a hash.
bool is_shared_blob(const fs::path& file, const fs::path& cache) {
  constexpr size_t kHashDigits = 64;
  const std::string hash = file.filename();
  return hash.size() == kHashDigits &&
         hash.find_first_not_of("0123456789abcdef") == std::string::npos &&
         file == cache / "blobs" / hash.substr(0, 2) / hash;
}

/// In the Hugging Face cache, REPOSITORY/snapshots/COMMIT holds links into REPOSITORY/blobs. None
/// of these paths has a link left, so an archive that imitates the layout cannot point `blobs`
/// away.
bool is_blob_of_snapshot(const fs::path& file, const fs::path& folder, const fs::path& model_file) {
  for (fs::path above = folder.parent_path(); above.has_relative_path();
       above = above.parent_path()) {
    if (above.filename() != "snapshots") continue;
    const fs::path repository = above.parent_path();
    const bool is_cache =
        is_hub_repository(repository) || model_file.parent_path() == repository / "blobs";
    if (is_cache && (file.parent_path() == repository / "blobs" ||
                     is_shared_blob(file, repository.parent_path())))
      return true;
  }
  return false;
}

}  // namespace

ModelFolder ModelFolder::around(const std::string& model_file) {
  ModelFolder folder(fs::path(model_file).parent_path());
  folder.model_file_ = model_file;
  return folder;
}

std::string path_within_folder(const std::string& name) {
  const fs::path relative = fs::path(name).lexically_normal();
  require(!relative.empty() && relative.is_relative() && *relative.begin() != ".." &&
              name.find('\0') == std::string::npos,
          Status::kInvalidModel, "the file '{}' is not inside the model's folder", name);
  return relative;
}

std::string ModelFolder::path_of(const std::string& name) const {
  const fs::path relative = path_within_folder(name);
  const fs::path path = folder_ / relative;
  const fs::path file = without_links(path);
  const fs::path folder = without_links(folder_);
  if (is_within(file, folder)) return path;

  // `cp -s` links a model and its data, each to a file of the same name in another folder.
  const fs::path model_file = model_file_.empty() ? fs::path() : without_links(model_file_);
  const fs::path original = model_file.parent_path();
  const bool is_beside_original = !model_file.empty() &&
                                  model_file.filename() == fs::path(model_file_).filename() &&
                                  file == original / relative && !is_within(folder, original);
  require(
      is_beside_original || is_blob_of_snapshot(file, folder, model_file), Status::kInvalidModel,
      "the file '{}' is not inside the model's folder: a link leads to {}", name, file.string());
  return path;
}

}  // namespace reprise
