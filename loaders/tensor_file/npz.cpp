// An .npz file is a ZIP archive of .npy files. The records are those of PKWARE's APPNOTE.TXT.
#define ZLIB_CONST
#include <zlib.h>

#include <algorithm>
#include <climits>

#include "loaders/tensor_file/byte_reader.h"
#include "loaders/tensor_file/formats.h"

namespace reprise {
namespace {

constexpr Status kInvalid = Status::kInvalidArgument;
constexpr std::string_view kMemberRecord = "PK\3\4";
constexpr std::string_view kDirectoryRecord = "PK\1\2";
constexpr std::string_view kEndRecord = "PK\5\6";
constexpr std::string_view kZip64EndRecord = "PK\6\6";
constexpr std::string_view kZip64Locator = "PK\6\7";

struct Directory {
  uint64_t members = 0;
  uint64_t offset = 0;
};

struct Member {
  std::string_view name;
  uint64_t flags = 0;
  uint64_t method = 0;
  uint64_t checksum = 0;
  uint64_t packed_size = 0;
  uint64_t size = 0;
  uint64_t offset = 0;
};

void expect(ByteReader& reader, std::string_view signature) {
  require(reader.take(signature.size()) == signature, kInvalid, "the archive is damaged");
}

Directory find_directory(std::string_view archive) {
  constexpr size_t kLocatorSize = 20;
  const size_t end = archive.rfind(kEndRecord);
  require(end != std::string_view::npos, kInvalid, "it is not an .npz archive, or is cut short");
  if (end >= kLocatorSize && archive.substr(end - kLocatorSize).starts_with(kZip64Locator)) {
    ByteReader record(archive, ByteReader(archive, end - kLocatorSize + 8).integer(8));
    expect(record, kZip64EndRecord);
    record.take(28);  // its size, versions and disks
    const uint64_t members = record.integer(8);
    record.take(8);  // the directory's size
    return {members, record.integer(8)};
  }
  return {ByteReader(archive, end + 10).integer(2), ByteReader(archive, end + 16).integer(4)};
}

/// Fields that overflow 32 bits have their real values in an extra block.
void read_zip64_fields(ByteReader extras, Member& member) {
  while (extras.rest().size() >= 4) {
    const bool is_zip64 = extras.integer(2) == 1;
    ByteReader block(extras.take(extras.integer(2)));
    for (uint64_t* field : {&member.size, &member.packed_size, &member.offset}) {
      if (is_zip64 && *field == UINT32_MAX) *field = block.integer(8);
    }
  }
}

Member next_member(ByteReader& directory) {
  expect(directory, kDirectoryRecord);
  Member member;
  directory.take(4);  // versions
  member.flags = directory.integer(2);
  member.method = directory.integer(2);
  directory.take(4);  // time and date
  member.checksum = directory.integer(4);
  member.packed_size = directory.integer(4);
  member.size = directory.integer(4);
  const uint64_t name_size = directory.integer(2);
  const uint64_t extras_size = directory.integer(2);
  const uint64_t comment_size = directory.integer(2);
  directory.take(8);  // disk and attributes
  member.offset = directory.integer(4);
  member.name = directory.take(name_size);
  read_zip64_fields(ByteReader(directory.take(extras_size)), member);
  directory.take(comment_size);
  return member;
}

/// Grows with the real data, so that a false size in the directory allocates nothing.
std::string inflated(std::string_view packed, uint64_t size) {
  constexpr size_t kStep = 1 << 16;
  z_stream stream{};
  require(inflateInit2(&stream, -MAX_WBITS) == Z_OK, Status::kOutOfMemory, "cannot start zlib");
  const std::unique_ptr<z_stream, int (*)(z_streamp)> cleanup(&stream, inflateEnd);
  stream.next_in = reinterpret_cast<const Bytef*>(packed.data());
  std::string data;
  int status = Z_OK;
  while (status == Z_OK && stream.total_out <= size) {
    data.resize(stream.total_out + kStep);
    stream.next_out = reinterpret_cast<Bytef*>(data.data() + stream.total_out);
    stream.avail_out = kStep;
    stream.avail_in = std::min<size_t>(packed.size() - stream.total_in, UINT_MAX);
    status = inflate(&stream, Z_NO_FLUSH);
  }
  require(status == Z_STREAM_END && stream.total_out == size, kInvalid,
          "its compressed data is damaged");
  data.resize(size);
  return data;
}

Tensor read_member(std::string_view archive, const Member& member) {
  require(member.name.ends_with(".npy"), kInvalid,
          "an .npz archive holds only .npy files; save the tensors with numpy.savez");
  require((member.flags & 1) == 0, kInvalid, "it is encrypted");
  require(member.method == 0 || member.method == Z_DEFLATED, kInvalid,
          "its compression method {} is not deflate", member.method);
  ByteReader record(archive, member.offset);
  expect(record, kMemberRecord);
  record.take(22);  // a copy of the directory's fields
  const uint64_t name_size = record.integer(2);
  record.take(name_size + record.integer(2));
  std::string_view data = record.take(member.packed_size);
  std::string unpacked;
  if (member.method == Z_DEFLATED) {
    unpacked = inflated(data, member.size);
    data = unpacked;
  }
  require(crc32_z(0, reinterpret_cast<const Bytef*>(data.data()), data.size()) == member.checksum,
          kInvalid, "its checksum is wrong");
  return parse_npy(data);
}

}  // namespace

std::vector<NamedTensor> parse_npz(std::string_view bytes) {
  const auto [members, offset] = find_directory(bytes);
  ByteReader directory(bytes, offset);
  std::vector<NamedTensor> tensors;
  uint64_t unclaimed = bytes.size();
  for (uint64_t index = 0; index < members; ++index) {
    const Member member = next_member(directory);
    // Members that overlap could expand a small archive without bound.
    require(member.packed_size <= unclaimed, kInvalid, "the archive is damaged");
    unclaimed -= member.packed_size;
    tensors.push_back({std::string(member.name.substr(0, member.name.rfind('.'))),
                       with_context(member.name, [&] { return read_member(bytes, member); })});
  }
  require(!tensors.empty(), kInvalid, "the archive is empty");
  return tensors;
}

}  // namespace reprise
