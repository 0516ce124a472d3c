#include "runtime/files/files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <random>

#include "runtime/files/bus_errors.h"
#include "runtime/files/open_file.h"
#include "runtime/tensors/tensor.h"

namespace reprise {
namespace {

[[noreturn]] void fail_as_changed(const OpenFile& file) {
  fail(Status::kIoError, "{} has changed since it was opened; load it again", file.path);
}

struct Unmap {
  size_t size;
  void operator()(std::byte* address) const { munmap(address, size); }
};

std::unique_ptr<std::byte, Unmap> map_pages(const OpenFile& file) {
  void* address = mmap(nullptr, file.size(), PROT_READ, MAP_PRIVATE, file.descriptor(), 0);
  if (address == MAP_FAILED) fail_io("map", file.path);
  return {static_cast<std::byte*>(address), Unmap{file.size()}};
}

/// A mapping keeps its file open, and some models have a file for each tensor. Half of the
/// descriptors are left to the host program.
bool is_worth_mapping(const OpenFile& file) {
  constexpr size_t kMostCopied = 1 << 20;
  rlimit descriptors{};
  return file.size() > kMostCopied && getrlimit(RLIMIT_NOFILE, &descriptors) == 0 &&
         static_cast<rlim_t>(file.descriptor()) < descriptors.rlim_cur / 2;
}

MappedFile copy_of(OpenFile& file) {
  MappedFile copy{allocate_host(static_cast<int64_t>(file.size())), file.size()};
  for (size_t done = 0; done < copy.size;) {
    const ssize_t count = read(file.descriptor(), copy.data.get() + done, copy.size - done);
    if (count < 0 && errno != EINTR) fail_io("read", file.path);
    if (count == 0) fail_as_changed(file);
    done += std::max<ssize_t>(count, 0);
  }
  if (file.has_changed()) fail_as_changed(file);
  return copy;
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

class Mapping {
 public:
  explicit Mapping(std::unique_ptr<OpenFile> file)
      : file_(std::move(file)), pages_(map_pages(*file_)), shield_({data(), file_->size()}) {
    file_->watch();
  }

  std::byte* data() const { return pages_.get(); }
  void require_unchanged() {
    if (file_->has_changed()) fail_as_changed(*file_);
    if (shield_.was_hit()) fail_io("read", file_->path, EIO);
  }

 private:
  std::unique_ptr<OpenFile> file_;
  std::unique_ptr<std::byte, Unmap> pages_;
  BusErrorShield shield_;
};

MappedFile map_file(const std::string& path) {
  auto file = std::make_unique<OpenFile>(path);
  if (!is_worth_mapping(*file)) return copy_of(*file);
  const size_t size = file->size();
  const auto mapping = std::make_shared<Mapping>(std::move(file));
  return {{mapping, mapping->data()}, size, mapping.get()};
}

void read_mapped(std::span<const MappedFile> files, const std::function<void()>& read) {
  if (std::ranges::none_of(files, &MappedFile::mapping)) return read();
  const auto require_unchanged = [&] {
    for (const MappedFile& file : files) {
      if (file.mapping != nullptr) file.mapping->require_unchanged();
    }
  };
  require_unchanged();
  BusErrorShield::install_handler();
  try {
    read();
  } catch (...) {
    require_unchanged();
    throw;
  }
  require_unchanged();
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
