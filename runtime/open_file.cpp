#include "runtime/open_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <chrono>
#include <filesystem>
#include <thread>
#include <utility>

#include "runtime/error.h"

namespace reprise {
namespace {

using namespace std::chrono_literals;

constexpr std::chrono::nanoseconds kTick = 20ms;  // the kernel's is at most 10

int64_t nanoseconds(const timespec& time) { return time.tv_sec * 1'000'000'000ULL + time.tv_nsec; }

// Even to open a device can have effects.
int open_regular(const std::string& path) {
  struct stat status = {};
  if (stat(path.c_str(), &status) != 0) fail_io("open", path);
  require(S_ISREG(status.st_mode), Status::kIoError, "{} is not a regular file", path);
  return open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
}

}  // namespace

Descriptor::~Descriptor() {
  if (number_ >= 0) close(number_);
}

void fail_io(std::string_view action, const std::string& path, int code) {
  fail(Status::kIoError, "cannot {} {}: {}", action, path, std::generic_category().message(code));
}

OpenFile::OpenFile(const std::string& path) : path(path), descriptor_(open_regular(path)) {
  if (descriptor() < 0 || fstat(descriptor(), &opened_) != 0) fail_io("open", path);
  known_ctime_ = nanoseconds(opened_.st_ctim);
  known_attributes_ = attributes(opened_);
}

/// What moves a file's ctime, apart from writing.
std::string OpenFile::attributes(const struct stat& status) const {
  std::error_code unknown;
  const std::string name =
      std::filesystem::read_symlink(text("/proc/self/fd/{}", descriptor()), unknown);
  return text("{} {} {} {} {}", status.st_nlink, status.st_mode, status.st_uid, status.st_gid,
              name);
}

void OpenFile::let_times_settle() const {
  const bool counts_whole_seconds = opened_.st_ctim.tv_nsec == 0;
  const std::chrono::nanoseconds tick = counts_whole_seconds ? 2s : kTick;
  const auto age = std::chrono::system_clock::now().time_since_epoch() -
                   std::chrono::nanoseconds(nanoseconds(opened_.st_ctim));
  if (-tick < age && age < tick) std::this_thread::sleep_for(tick - age);
}

// The system moves the times before it writes, so a reader that asks afterwards misses nothing.
bool OpenFile::has_changed() {
  struct stat now = {};
  const auto looks_written = [&] {
    return fstat(descriptor(), &now) != 0 || now.st_size != opened_.st_size ||
           nanoseconds(now.st_mtim) != nanoseconds(opened_.st_mtim);
  };
  if (has_changed_ || looks_written()) return has_changed_ = true;
  if (nanoseconds(now.st_ctim) == known_ctime_) return false;

  // A writer can set the mtime back, as `cp -p` may, but not the ctime. So a new ctime needs
  // another cause, which may show a moment later.
  const std::scoped_lock lock(mutex_);
  if (nanoseconds(now.st_ctim) == known_ctime_) return has_changed_;
  std::this_thread::sleep_for(kTick);
  if (looks_written()) return has_changed_ = true;
  if (nanoseconds(now.st_ctim) == known_ctime_) return has_changed_;
  const std::string before = std::exchange(known_attributes_, attributes(now));
  if (before == known_attributes_) return has_changed_ = true;
  known_ctime_ = nanoseconds(now.st_ctim);
  return has_changed_;
}

}  // namespace reprise
