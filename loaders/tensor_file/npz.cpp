// An .npz file is a ZIP archive of .npy files.
#include <zip.h>

#include <memory>

#include "loaders/tensor_file/formats.h"
#include "runtime/support/error.h"

namespace reprise {
namespace {

constexpr Status kInvalid = Status::kInvalidArgument;

using Archive = std::unique_ptr<zip_t, decltype(&zip_discard)>;

[[noreturn]] void refuse(zip_error_t* error) {
  const int code = zip_error_code_zip(error);
  if (code == ZIP_ER_MEMORY) throw std::bad_alloc();
  require(code != ZIP_ER_NOZIP, kInvalid, "it is not an .npz archive, or is cut short");
  require(code != ZIP_ER_CRC, kInvalid, "its checksum is wrong");
  fail(kInvalid, "the archive is damaged: {}", zip_error_strerror(error));
}

Archive open_archive(std::string_view bytes) {
  // libzip looks for the directory only this far from the end, and a tape or a block device pads.
  constexpr size_t kLongestEnd = 22 + 65535;
  if (const size_t end = bytes.rfind("PK\5\6"); end != std::string_view::npos)
    bytes = bytes.substr(0, end + kLongestEnd);
  zip_error_t error;
  zip_error_init(&error);
  const std::unique_ptr<zip_error_t, decltype(&zip_error_fini)> cleanup(&error, zip_error_fini);
  zip_source_t* source = zip_source_buffer_create(bytes.data(), bytes.size(), 0, &error);
  if (source == nullptr) refuse(&error);
  Archive archive(zip_open_from_source(source, ZIP_RDONLY, &error), zip_discard);
  if (archive) return archive;
  zip_source_free(source);
  refuse(&error);
}

/// Grows with the real data, so that a false size in the directory allocates nothing.
std::string contents_of(zip_t* archive, const zip_stat_t& member) {
  constexpr size_t kStep = 1 << 16;
  const std::unique_ptr<zip_file_t, decltype(&zip_fclose)> file(
      zip_fopen_index(archive, member.index, 0), zip_fclose);
  if (!file) refuse(zip_get_error(archive));
  std::string data;
  for (zip_int64_t count = kStep; count > 0;) {  // the read that finds the end checks the CRC
    const size_t size = data.size();
    require(size <= member.size, kInvalid, "it holds more than the {} bytes that it declares",
            member.size);
    data.resize(size + kStep);
    count = zip_fread(file.get(), data.data() + size, kStep);
    if (count < 0) refuse(zip_file_get_error(file.get()));
    data.resize(size + count);
  }
  require(data.size() == member.size, kInvalid, "it holds less than the {} bytes that it declares",
          member.size);
  return data;
}

Tensor read_member(zip_t* archive, const zip_stat_t& member) {
  require(std::string_view(member.name).ends_with(".npy"), kInvalid,
          "an .npz archive holds only .npy files; save the tensors with numpy.savez");
  require(member.encryption_method == ZIP_EM_NONE, kInvalid, "it is encrypted");
  // Deflate expands about a thousand times at most, and other methods by millions.
  require(member.comp_method == ZIP_CM_STORE || member.comp_method == ZIP_CM_DEFLATE, kInvalid,
          "its compression method {} is not deflate", member.comp_method);
  return parse_npy(contents_of(archive, member));
}

}  // namespace

std::vector<NamedTensor> parse_npz(std::string_view bytes) {
  const Archive archive = open_archive(bytes);
  std::vector<NamedTensor> tensors;
  uint64_t unclaimed = bytes.size();
  for (zip_int64_t index = 0; index < zip_get_num_entries(archive.get(), 0); ++index) {
    zip_stat_t member;
    if (zip_stat_index(archive.get(), index, ZIP_FL_ENC_RAW, &member) != 0)
      refuse(zip_get_error(archive.get()));
    // Members that overlap could expand a small archive without bound.
    require(member.comp_size <= unclaimed, kInvalid, "the archive is damaged: its members overlap");
    unclaimed -= member.comp_size;
    const std::string name = member.name;
    Tensor tensor = with_context(name, [&] { return read_member(archive.get(), member); });
    tensors.push_back({name.substr(0, name.rfind('.')), std::move(tensor)});
  }
  require(!tensors.empty(), kInvalid, "the archive is empty");
  return tensors;
}

}  // namespace reprise
