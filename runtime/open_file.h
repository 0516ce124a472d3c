#pragma once

#include <sys/stat.h>

#include <atomic>
#include <cerrno>
#include <mutex>
#include <string>
#include <string_view>

namespace reprise {

class Descriptor {
 public:
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor();
  int get() const { return number_; }

 private:
  int number_;
};

[[noreturn]] void fail_io(std::string_view action, const std::string& path, int code = errno);

/// A regular file that is open for reading, and can tell whether it has been written to since.
/// Thread-safe.
class OpenFile {
 public:
  explicit OpenFile(const std::string& path);

  int descriptor() const { return descriptor_.get(); }
  size_t size() const { return opened_.st_size; }

  /// A write within one tick of the last leaves a file's times as they are. This waits out the
  /// tick.
  void let_times_settle() const;
  /// Once it has, it stays so. To rename, replace, link or delete it is no change.
  bool has_changed();

  const std::string path;

 private:
  std::string attributes(const struct stat& status) const;

  Descriptor descriptor_;
  struct stat opened_ = {};
  std::atomic<bool> has_changed_ = false;
  std::atomic<int64_t> known_ctime_;
  std::mutex mutex_;
  std::string known_attributes_;
};

}  // namespace reprise
