#include "cli/result_files.h"

#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <random>
#include <set>

#include "cli/console.h"
#include "runtime/support/error.h"

namespace reprise::cli {
namespace {

namespace fs = std::filesystem;
using Kind = Datum::Kind;
constexpr Status kInvalid = Status::kInvalidArgument;

fs::file_type type_of(const fs::path& path) {
  std::error_code ignored;  // whatever then uses the path reports it
  return fs::status(path, ignored).type();
}

bool is_file(const fs::path& path) { return type_of(path) == fs::file_type::regular; }

/// `suffix` tells a tensor from the others of its output.
std::string file_name_for(const std::string& output, const std::string& suffix = "") {
  constexpr size_t kLongest = 251;  // with the extension, all that file systems allow
  std::string name;
  unsigned char previous = 0;
  for (const unsigned char byte : output) {
    const bool continues_character = previous >= 0x80 && (byte & 0xc0) == 0x80;  // in UTF-8
    const bool is_safe = std::isalnum(byte) != 0 || byte == '.' || byte == '-';
    if (!continues_character) name += is_safe ? static_cast<char>(byte) : '_';
    previous = byte;
  }
  return name.substr(0, kLongest - suffix.size()) + suffix + ".npy";
}

/// The tensors to write, each to a file of its own.
class Files {
 public:
  struct Entry {
    std::string file, output;
    Tensor tensor;
  };

  void add(const std::string& output, const std::string& suffix, const Tensor& tensor) {
    const auto [found, is_new] = owners_.emplace(file_name_for(output, suffix), output);
    const auto& [file, owner] = *found;
    require(owner == output, kInvalid,
            "the outputs '{}' and '{}' would both be written to {}; pick one with --outputs", owner,
            output, file);
    if (is_new) entries_.push_back({file, output, tensor});
  }

  bool contains(const std::string& file) const { return owners_.contains(file); }
  const std::vector<Entry>& entries() const { return entries_; }

 private:
  std::map<std::string, std::string> owners_;
  std::vector<Entry> entries_;
};

bool is_item_of(const std::string& sequence, const fs::path& file) {
  const std::string suffix = file.stem().extension();
  return suffix.size() > 1 && suffix.find_first_not_of("0123456789", 1) == std::string::npos &&
         (suffix == ".0" || suffix[1] != '0') && file == file_name_for(sequence, suffix);
}

/// The files in the folder that pass for tensors of an output of this kind.
std::set<std::string> files_like(const fs::path& folder, const std::string& output, Kind kind) {
  if (kind == Kind::kTensor) return {file_name_for(output)};
  if (kind == Kind::kMap) return {file_name_for(output, ".keys"), file_name_for(output, ".values")};
  std::set<std::string> items;
  std::error_code absent;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, absent)) {
    if (is_item_of(output, entry.path().filename())) items.insert(entry.path().filename());
  }
  return items;
}

/// The files of an earlier run that would pass for this one's.
std::vector<std::string> stale_files(const fs::path& folder, const std::string& output, Kind kind,
                                     const Files& fresh) {
  std::set<std::string> found = files_like(folder, output, kind);
  std::erase_if(found, [&](const std::string& file) {
    return fresh.contains(file) || !is_file(folder / file);
  });
  if (kind != Kind::kSequence) return {found.begin(), found.end()};
  // A run numbers its items from 0 with no gap, so a file beyond a gap is someone else's.
  std::vector<std::string> stale;
  for (size_t index = 0;; ++index) {
    const std::string file = file_name_for(output, text(".{}", index));
    if (!is_file(folder / file)) break;
    if (found.erase(file) > 0) stale.push_back(file);
  }
  if (!found.empty()) {
    fail(kInvalid, "{} would pass for an item of the output '{}'; move it, or use another folder",
         (folder / *found.begin()).string(), output);
  }
  return stale;
}

/// A folder in which files wait until all are written.
class Drafts {
 public:
  explicit Drafts(const fs::path& parent)
      : folder_(parent / text(".draft-{}-{:x}", getpid(), std::random_device()())) {}
  Drafts(const Drafts&) = delete;
  Drafts& operator=(const Drafts&) = delete;
  ~Drafts() {
    std::error_code ignored;
    fs::remove_all(folder_, ignored);
  }

  void write(const std::string& file, const Tensor& tensor) const {
    with_context("cannot write " + place_of(file).string(), [&] {
      std::error_code error;
      fs::create_directories(folder_, error);
      require(!error, Status::kIoError, "{}", error.message());
      require(!is_file(folder_ / file), kInvalid,
              "another output's name differs only in case, which this folder ignores");
      write_npy(folder_ / file, tensor);
    });
  }

  void publish(const std::string& file) const { fs::rename(folder_ / file, place_of(file)); }

 private:
  fs::path place_of(const std::string& file) const { return folder_.parent_path() / file; }

  fs::path folder_;
};

void note_dtype(const std::string& name, DType dtype) {
  if (const DType written = numpy_dtype(dtype); written != dtype)
    print_remark("note", text("wrote '{}' as {}, because NumPy has no {}", name, written, dtype));
}

}  // namespace

Sources::Sources(const std::string& model, const std::vector<std::string>& inputs) {
  if (is_file(model)) {
    paths_.push_back(model);
    const std::string listed =
        text_from([&](char** json) { return rp_external_files(model.c_str(), json); });
    for (const auto& location : nlohmann::json::parse(listed))
      paths_.push_back(fs::path(model).parent_path() / location.get<std::string>());
  }
  for (const std::string& argument : inputs) {
    // Both names and paths may hold '=', so the path may start after any of them.
    for (size_t start = 0; start < argument.size(); ++start) {
      if (start > 0 && argument[start - 1] != '=') continue;
      const std::string path = argument.substr(start);
      if (is_file(path)) std::ranges::copy(files_read_for(path), std::back_inserter(paths_));
    }
  }
}

void Sources::require_replaceable(const std::string& path) const {
  const fs::file_type type = type_of(path);
  if (type == fs::file_type::not_found || type == fs::file_type::none) return;
  require(type == fs::file_type::regular, Status::kIoError,
          "cannot write {}: it is not a regular file", path);
  for (const std::string& source : paths_) {
    std::error_code absent;
    require(!fs::equivalent(source, path, absent), kInvalid,
            "a result would take the place of {}, which this command reads{}; write it elsewhere",
            path, source == path ? "" : " as " + source);
  }
}

void write_result(const std::string& path, const Tensor& tensor, const Sources& sources) {
  sources.require_replaceable(path);
  require(!is_file(path) || fs::is_empty(path) || is_npy_file(path), kInvalid,
          "a result would take the place of {}, which is not an .npy file", path);
  write_npy(path, tensor);
}

void require_distinct_files(const std::vector<Declared>& outputs) {
  Files files;
  for (const Declared& output : outputs) {
    if (output.kind == Kind::kTensor) files.add(output.name, "", {});
  }
}

void write_results(const std::string& folder, const std::vector<Declared>& outputs,
                   const std::vector<Datum>& results, const Sources& sources) {
  const fs::path home = folder.empty() ? "." : folder;
  Files fresh;
  for (size_t index = 0; index < outputs.size(); ++index) {
    for (const auto& [suffix, tensor] : results[index].parts(""))
      fresh.add(outputs[index].name, suffix, tensor);
  }
  std::vector<std::string> stale;
  for (size_t index = 0; index < outputs.size(); ++index) {
    const Kind got = results[index].kind;
    const Kind kind = got == Kind::kEmpty ? outputs[index].kind : got;
    std::ranges::copy(stale_files(home, outputs[index].name, kind, fresh),
                      std::back_inserter(stale));
  }
  for (const std::string& file : stale) sources.require_replaceable(home / file);

  const Drafts drafts(home);
  for (const Files::Entry& entry : fresh.entries()) {
    sources.require_replaceable(home / entry.file);
    drafts.write(entry.file, entry.tensor);
  }
  // The last item goes first, so that a run that is killed here leaves no gap.
  std::for_each(stale.rbegin(), stale.rend(), [&](const auto& file) { fs::remove(home / file); });
  for (const Files::Entry& entry : fresh.entries()) drafts.publish(entry.file);
  for (const Files::Entry& entry : fresh.entries()) note_dtype(entry.output, entry.tensor.dtype());
}

}  // namespace reprise::cli
