#pragma once

#include <sys/stat.h>

#include <atomic>
#include <cerrno>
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

  /// For a file that is kept open. From now on no write goes unseen, and to rename, replace, link,
  /// chmod or delete it is no change.
  void watch();
  /// Once it has, it stays so.
  bool has_changed();

  const std::string path;

 private:
  Descriptor descriptor_;
  struct stat opened_ = {};
  std::atomic<bool> has_changed_ = false;
  int watch_ = -1;
};

}  // namespace reprise
