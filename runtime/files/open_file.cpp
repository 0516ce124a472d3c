#include "runtime/files/open_file.h"

#include <fcntl.h>
#include <sys/inotify.h>
#include <unistd.h>

#include <chrono>
#include <thread>

#include "runtime/support/error.h"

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

/// The number of an inotify watch that the file's next write removes, so the same number later
/// means that there was none. No event is ever read, so threads and children of fork() can all ask.
/// -1 if the system has no watch to spare.
int write_watch(int descriptor) {
  static const int watches = inotify_init1(IN_CLOEXEC);
  return inotify_add_watch(watches, text("/proc/self/fd/{}", descriptor).c_str(),
                           IN_MODIFY | IN_ONESHOT | IN_MASK_ADD);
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
}

void OpenFile::watch() {
  watch_ = write_watch(descriptor());
  // A write within one tick of the last would leave the times as they are.
  const bool counts_whole_seconds = opened_.st_ctim.tv_nsec == 0;
  const std::chrono::nanoseconds tick = counts_whole_seconds ? 2s : kTick;
  const auto age = std::chrono::system_clock::now().time_since_epoch() -
                   std::chrono::nanoseconds(nanoseconds(opened_.st_ctim));
  if (-tick < age && age < tick) std::this_thread::sleep_for(tick - age);
}

// The system moves the times before it writes, so a reader that asks afterwards misses nothing.
bool OpenFile::has_changed() {
  struct stat now = {};
  if (has_changed_ || fstat(descriptor(), &now) != 0 || now.st_size != opened_.st_size ||
      nanoseconds(now.st_mtim) != nanoseconds(opened_.st_mtim))
    return has_changed_ = true;
  if (nanoseconds(now.st_ctim) == nanoseconds(opened_.st_ctim)) return false;
  // A writer can set the mtime back, as `cp -p` does. But much else moves the ctime too.
  if (watch_ < 0 || write_watch(descriptor()) != watch_) has_changed_ = true;
  return has_changed_;
}

}  // namespace reprise
