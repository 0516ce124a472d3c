#include "runtime/files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>
#include <random>

#include "runtime/error.h"

namespace reprise {
namespace {

class Descriptor {
 public:
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() {
    if (number_ >= 0) close(number_);
  }
  int get() const { return number_; }

 private:
  int number_;
};

[[noreturn]] void fail_io(std::string_view action, const std::string& path, int code = errno) {
  fail(Status::kIoError, "cannot {} {}: {}", action, path, std::generic_category().message(code));
}

bool write_all(int descriptor, std::string_view contents) {
  while (!contents.empty()) {
    const ssize_t written = write(descriptor, contents.data(), contents.size());
    if (written < 0 && errno != EINTR) return false;
    contents.remove_prefix(std::max<ssize_t>(written, 0));
  }
  return true;
}

}  // namespace

MappedFile map_file(const std::string& path) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status{};
  if (file.get() < 0 || fstat(file.get(), &status) != 0) fail_io("open", path);
  require(S_ISREG(status.st_mode), Status::kIoError, "{} is not a regular file", path);
  const auto size = static_cast<size_t>(status.st_size);
  if (size == 0) return {};
  void* address = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.get(), 0);
  if (address == MAP_FAILED) fail_io("map", path);
  return {{static_cast<std::byte*>(address), [size](std::byte* at) { munmap(at, size); }}, size};
}

void write_file_atomically(const std::string& path, std::string_view contents) {
  const std::filesystem::path folder = std::filesystem::path(path).parent_path();
  std::error_code ignored;  // a missing folder is reported by open
  std::filesystem::create_directories(folder, ignored);
  const std::string draft = folder / text(".draft-{}-{:x}", getpid(), std::random_device()());
  const Descriptor file(open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  if (file.get() < 0) fail_io("write", path);
  if (!write_all(file.get(), contents) || rename(draft.c_str(), path.c_str()) != 0) {
    const int code = errno;
    unlink(draft.c_str());
    fail_io("write", path, code);
  }
}

}  // namespace reprise
