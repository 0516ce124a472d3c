#include "cli/data_set.h"

#include <algorithm>

#include "runtime/support/error.h"

namespace reprise::cli {
namespace {

namespace fs = std::filesystem;

struct File {
  std::string path;
  StoredNames names;

  bool is_named_for(const Declared& value) const {
    const bool is_tensor = value.kind == Datum::Kind::kTensor && !value.is_optional;
    return value.name == (is_tensor ? names.as_tensor : names.as_container);
  }

  Datum read_for(const Declared& value) const {
    return read_datum_file(path, value.kind, value.is_optional);
  }
};

/// Removes the file that has this value's name. A name that several have tells nothing.
std::optional<File> take_named(std::vector<File>& files, const Declared& value) {
  const auto is_named = [&](const File& file) { return file.is_named_for(value); };
  if (std::ranges::count_if(files, is_named) != 1) return std::nullopt;
  const auto found = std::ranges::find_if(files, is_named);
  File file = std::move(*found);
  files.erase(found);
  return file;
}

}  // namespace

std::vector<std::string> numbered_entries(const fs::path& folder, std::string_view prefix,
                                          std::string_view suffix) {
  std::error_code error;
  const fs::directory_iterator entries(folder, error);
  require(!error, Status::kIoError, "cannot read {}: {}", folder.string(), error.message());
  std::vector<std::string> names;
  for (const fs::directory_entry& entry : entries) {
    const std::string name = entry.path().filename();
    const size_t end = std::min(name.find_first_not_of("0123456789", prefix.size()), name.size());
    if (name.starts_with(prefix) && end > prefix.size() && name.substr(end) == suffix) {
      names.push_back(name);
    }
  }
  std::ranges::sort(names, {},
                    [](const std::string& name) { return std::pair(name.size(), name); });
  return names;
}

Side read_side(const fs::path& data_set, const std::string& side,
               const std::vector<Declared>& values, const std::vector<Declared>& overridable) {
  std::vector<File> files;
  for (const std::string& name : numbered_entries(data_set, side + "_", ".pb"))
    files.push_back({data_set / name, read_stored_names(data_set / name)});

  Side data;
  for (const Declared& value : overridable) {
    if (const auto file = take_named(files, value))
      data.emplace_back(value.name, file->read_for(value));
  }
  const size_t found = files.size();
  const std::string miscount = text("the model has {} {}s, but there are {} {} files for them",
                                    values.size(), side, found, side);
  std::vector<std::optional<File>> named;
  named.reserve(values.size());
  for (const Declared& value : values) named.push_back(take_named(files, value));
  require(found <= values.size(), Status::kInvalidArgument, "{}", miscount);
  // With a name on every file, there is no doubt about which inputs were left out.
  const bool may_leave_out = side == "input" && files.empty();
  for (size_t index = 0, next = 0; index < values.size(); ++index) {
    const Declared& value = values[index];
    if (!named[index] && value.is_optional && may_leave_out) continue;
    require(named[index] || found == values.size(), Status::kInvalidArgument, "{}", miscount);
    data.emplace_back(value.name, (named[index] ? *named[index] : files[next++]).read_for(value));
  }
  return data;
}

}  // namespace reprise::cli
