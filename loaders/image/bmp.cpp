// BMP, with the headers of Windows and OS/2.
#include <algorithm>
#include <bit>

#include "loaders/image/formats.h"
#include "loaders/tensor_file/byte_reader.h"

namespace reprise::image {
namespace {

enum Compression { kNone, kRle8, kRle4, kMasks, kJpeg, kPng, kMasksWithAlpha };

struct Header {
  std::string_view data;
  int64_t width, height;  // the rows go upwards if the height is positive
  int64_t depth;          // in bits
  uint64_t compression = kNone;
  std::array<uint32_t, 3> masks;
  std::array<Rgb, 256> palette{};
};

Header read_header(std::string_view file) {
  constexpr uint64_t kFileBytes = 14;
  constexpr uint64_t kOldestBytes = 12;
  constexpr uint64_t kUsualBytes = 40;
  ByteReader in(file, 10);
  const uint64_t data_offset = in.integer(4);
  const uint64_t bytes = in.integer(4);
  need(bytes >= kOldestBytes && data_offset >= kFileBytes + bytes, "its header is damaged");
  const size_t side_bytes = bytes == kOldestBytes ? 2 : 4;
  Header header{ByteReader(file, data_offset).rest(), static_cast<int32_t>(in.integer(side_bytes)),
                static_cast<int32_t>(in.integer(side_bytes))};
  in.take(2);
  header.depth = static_cast<int64_t>(in.integer(2));
  if (bytes >= 20) header.compression = in.integer(4);

  header.masks = {0xff0000, 0xff00, 0xff};
  if (header.depth == 16) header.masks = {0x7c00, 0x3e0, 0x1f};
  if (header.depth >= 16 &&
      (header.compression == kMasks || header.compression == kMasksWithAlpha)) {
    in = ByteReader(file, kFileBytes + kUsualBytes);
    for (uint32_t& mask : header.masks) mask = in.integer(4);
    header.compression = kNone;
  }
  // The palette is whatever lies between the header and the data.
  in = ByteReader(file.substr(0, data_offset), kFileBytes + bytes);
  const size_t entry_bytes = bytes == kOldestBytes ? 3 : 4;
  for (Rgb& colour : header.palette) {
    if (in.rest().size() < entry_bytes) break;
    const uint8_t* entry = bytes_of(in.take(entry_bytes));
    colour = {entry[2], entry[1], entry[0]};
  }
  return header;
}

/// Entry `x` of a row of palette indices, which fill each byte from its high end.
uint8_t index_at(const uint8_t* row, int64_t x, int64_t depth) {
  return row[x * depth / 8] >> (8 - depth - x * depth % 8) & ((1 << depth) - 1);
}

void read_rows(const Header& header, const Image& image) {
  const int64_t depth = header.depth;
  ByteReader in(header.data);
  for (int64_t y = 0; y < image.height; ++y) {
    if (y > 0) in.take(-((image.width * depth + 7) / 8) & 3);  // rows start on whole words
    ByteReader row(in.take((image.width * depth + 7) / 8));
    for (int64_t x = 0; Rgb& pixel : std::span(image.row(y), image.width)) {
      if (depth <= 8) {
        pixel = header.palette[index_at(bytes_of(row.rest()), x++, depth)];
        continue;
      }
      std::ranges::transform(
          header.masks, pixel.begin(), [word = row.integer(depth / 8)](uint32_t mask) {
            const int shift = std::countr_zero(mask);
            return mask == 0 ? 0 : as_byte((word & mask) >> shift, mask >> shift);
          });
    }
  }
}

void read_runs(const Header& header, const Image& image) {
  enum Escape { kEndOfLine, kEndOfImage, kMove };
  const int64_t depth = header.depth;
  std::fill_n(image.row(0), image.height * image.width, header.palette[0]);  // for skipped pixels
  ByteReader in(header.data);
  const auto next = [&] { return static_cast<int64_t>(in.integer(1)); };
  for (int64_t x = 0, y = 0; y + 1 < image.height || (y < image.height && x < image.width);) {
    const int64_t count = next();
    const auto code = static_cast<uint8_t>(next());
    const auto put = [&](uint8_t index) {
      if (x < image.width) image.row(y)[x++] = header.palette[index];
    };
    if (count > 0) {
      for (int64_t i = 0; i < count; ++i) put(index_at(&code, i % (8 / depth), depth));
    } else if (code == kEndOfLine) {
      x = 0;
      ++y;
    } else if (code == kEndOfImage) {
      break;
    } else if (code == kMove) {
      x += next();
      y += next();
    } else {
      const uint8_t* indices = bytes_of(in.take((code * depth + 15) / 16 * 2));
      for (int64_t i = 0; i < code; ++i) put(index_at(indices, i, depth));
    }
  }
}

}  // namespace

Image decode_bmp(std::string_view file) {
  const Header header = read_header(file);
  if (header.compression == kJpeg) return decode_jpeg(header.data);
  if (header.compression == kPng) return decode_png(header.data);
  const bool has_runs = (header.compression == kRle8 && header.depth == 8) ||
                        (header.compression == kRle4 && header.depth == 4);
  constexpr std::array<int64_t, 7> kDepths{1, 2, 4, 8, 16, 24, 32};
  need(has_runs || (header.compression == kNone && std::ranges::count(kDepths, header.depth) > 0),
       "its depth or compression is not known");
  Image image(std::abs(header.height), header.width);
  has_runs ? read_runs(header, image) : read_rows(header, image);
  for (int64_t y = 0; y < header.height / 2; ++y)
    std::swap_ranges(image.row(y), image.row(y + 1), image.row(image.height - 1 - y));
  return image;
}

}  // namespace reprise::image
