#include "toolkit/cuda/user_program.h"

#include <algorithm>
#include <filesystem>
#include <mutex>
#include <set>

#include "runtime/files/sealed_file.h"
#include "runtime/jit/cubin_folder.h"
#include "runtime/support/error.h"

namespace reprise::cuda {
namespace {

namespace fs = std::filesystem;

constexpr Status kInvalid = Status::kInvalidArgument;
constexpr SourceFile kPrelude{
    "reprise_prelude.h",
    "extern \"C\" __device__ void cudaGraphSetConditional(unsigned long long, unsigned);\n"};

/// The folder that a flag adds to the search for headers.
std::optional<std::string> include_folder(const std::string& flag) {
  for (const std::string_view start : {"-I=", "-I", "--include-path="}) {
    if (flag.starts_with(start)) return flag.substr(start.size());
  }
  return std::nullopt;
}

/// Changes when a file below the folder does. Nothing if it is too large or cannot be read.
std::optional<std::string> fingerprint(const std::string& folder) try {
  constexpr size_t kMostFiles = 50000;
  std::set<std::string> files;
  size_t seen = 0;
  for (const fs::directory_entry& file : fs::recursive_directory_iterator(
           fs::absolute(folder), fs::directory_options::follow_directory_symlink)) {
    if (++seen > kMostFiles) return std::nullopt;
    if (file.is_regular_file()) {
      files.insert(text("{} {} {}", file.path().string(), file.file_size(),
                        file.last_write_time().time_since_epoch().count()));
    }
  }
  return content_hash(join(files));
} catch (const fs::filesystem_error&) {
  return std::nullopt;
}

/// Whether the text may name a file that lies outside every folder of the search.
bool leaves_the_search(std::string_view code) {
  const auto has = [&](std::string_view part) { return code.find(part) != std::string_view::npos; };
  return has("\"/") || has("</") || has("../");
}

/// What this process has precompiled. NVRTC would use such a file even after a header has changed.
class PchRecord {
 public:
  static void add(const std::string& file, const std::string& surroundings) {
    const std::scoped_lock lock(mutex_);
    entries_.insert(entry_for(file, surroundings));
  }
  static bool has(const std::string& file, const std::string& surroundings) {
    const std::scoped_lock lock(mutex_);
    return entries_.contains(entry_for(file, surroundings));
  }

 private:
  static std::string entry_for(const std::string& file, const std::string& surroundings) {
    std::error_code missing;
    return text("{} {} {}", surroundings, fs::weakly_canonical(file, missing).string(),
                fs::last_write_time(file, missing).time_since_epoch().count());
  }

  static inline std::mutex mutex_;
  static inline std::set<std::string> entries_;
};

}  // namespace

void UserProgram::add_header(const std::string& name, std::string contents) {
  headers_[name] = std::move(contents);
  result_.architecture = 0;
}

void UserProgram::set(std::string_view key, const std::string& value) {
  if (key == "flag") {
    flags_.push_back(value);
  } else if (key == "cache_dir") {
    cache_dir_ = value;
  } else if (key == "create_pch" || key == "use_pch") {
    create_pch_ = key == "create_pch" ? value : "";
    use_pch_ = key == "use_pch" ? value : "";
  } else {
    fail(kInvalid, "a program has no setting '{}'", key);
  }
  result_.architecture = 0;
}

std::optional<std::string> UserProgram::surroundings(int architecture) const {
  std::vector<std::string> parts{text("nvrtc {} sm_{}", nvrtc_version(), architecture)};
  for (const auto& [name, contents] : headers_) parts.insert(parts.end(), {name, contents});
  if (leaves_the_search(source_) || std::ranges::any_of(parts, leaves_the_search))
    return std::nullopt;
  for (const std::string& flag : flags_) {
    const std::optional<std::string> folder = include_folder(flag);
    const std::optional<std::string> state = folder ? fingerprint(*folder) : "";
    const bool names_a_file = flag.starts_with("-include") || flag.starts_with("--pre-include");
    if (!state || names_a_file) return std::nullopt;
    parts.push_back(flag + *state);
  }
  for (std::string& part : parts) part = content_hash(part);
  return content_hash(join(parts));
}

Compilation UserProgram::run(int architecture, const std::string& pch_flag) const {
  std::vector<SourceFile> headers{kPrelude};
  for (const auto& [name, contents] : headers_) headers.push_back({name.c_str(), contents.c_str()});
  std::vector<std::string> flags{"--no-source-include", text("--pre-include={}", kPrelude.name)};
  flags.insert(flags.end(), flags_.begin(), flags_.end());
  if (!pch_flag.empty()) flags.push_back(pch_flag);
  return run_nvrtc({name_.c_str(), source_.c_str()}, headers, architecture, flags);
}

UserProgram::Result UserProgram::run_with_pch(int architecture,
                                              const std::optional<std::string>& known) const {
  Result made;
  if (!create_pch_.empty()) {
    made = {run(architecture, "--create-pch=" + create_pch_)};
    made.pch = made.created_pch ? PchStatus::kCreated : PchStatus::kFailed;
    if (made.created_pch && known) PchRecord::add(create_pch_, *known);
  } else if (known && PchRecord::has(use_pch_, *known)) {
    made = {run(architecture, "--use-pch=" + use_pch_)};
    // NVRTC has no call that tells whether it used one.
    const bool used = made.log.find("using precompiled header") != std::string::npos;
    made.pch = used && !made.cubin.empty() ? PchStatus::kUsed : PchStatus::kFailed;
  } else {
    made.log =
        text("{} is not known to hold these headers, precompiled with these flags\n", use_pch_);
    made.pch = PchStatus::kFailed;
  }
  if (made.cubin.empty()) {
    Compilation plain = run(architecture, "");
    made.cubin = std::move(plain.cubin);
    if (plain.log != made.log) made.log += plain.log;
  }
  return made;
}

void UserProgram::compile(int architecture) {
  result_ = {};
  const std::optional<std::string> known = surroundings(architecture);
  const CubinFolder folder(known ? cache_dir_ : "");
  const std::string key = content_hash(known.value_or("") + content_hash(name_) + source_);
  if (create_pch_.empty()) result_.cubin = folder.read("program", key).value_or("");
  result_.was_cached = !result_.cubin.empty();
  if (!result_.was_cached) {
    result_ = create_pch_.empty() && use_pch_.empty() ? Result{run(architecture, "")}
                                                      : run_with_pch(architecture, known);
    require(!result_.cubin.empty(), kInvalid, "{} does not compile:\n{}", name_, result_.log);
    folder.write("program", key, result_.cubin);
  }
  result_.architecture = architecture;
}

const std::string& UserProgram::cubin(int architecture) {
  if (result_.architecture != architecture) compile(architecture);
  return result_.cubin;
}

}  // namespace reprise::cuda
