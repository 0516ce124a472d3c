// PBM, PGM and PPM, both plain and raw.
#include <algorithm>
#include <charconv>

#include "loaders/image/formats.h"
#include "loaders/tensor_file/byte_reader.h"

namespace reprise::image {
namespace {

class Reader : public ByteReader {
 public:
  using ByteReader::ByteReader;

  /// The next decimal number, of at most so many digits.
  uint32_t number(size_t digits = std::string_view::npos) {
    while (rest().starts_with('#') || rest().substr(0, 1).find_first_of(" \t\n\v\f\r") == 0) skip();
    const std::string_view text = rest().substr(0, digits);
    uint32_t value = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
    need(error == std::errc(), "a number is missing");
    take(end - text.data());
    return value;
  }

  /// One blank, or a comment with the end of its line.
  void skip() {
    if (rest().starts_with('#')) take(rest().find_first_of("\n\r"));
    take(1);
  }

  uint32_t raw_sample(uint32_t most) {
    const uint32_t first = integer(1);
    return most < 256 ? first : first << 8 | integer(1);
  }
};

}  // namespace

Image decode_pnm(std::string_view file) {
  Reader in(file, 1);
  const char kind = in.take(1)[0];
  need(kind >= '1' && kind <= '6', "its format is not known");
  const bool is_raw = kind >= '4';
  const bool is_bitmap = kind == '1' || kind == '4';
  const bool has_colours = kind == '3' || kind == '6';
  const uint32_t width = in.number();
  const uint32_t height = in.number();
  const uint32_t most = is_bitmap ? 1 : in.number();
  need(most > 0 && most <= UINT16_MAX, "its greatest value is out of range");
  in.skip();

  Image image(height, width);
  uint64_t bits = 0;
  const auto next = [&](int64_t x) -> uint8_t {
    if (!is_bitmap) return as_byte(is_raw ? in.raw_sample(most) : in.number(), most);
    if (is_raw && x % 8 == 0) bits = in.integer(1);
    return (is_raw ? bits >> (7 - x % 8) & 1 : in.number(1)) != 0 ? 0 : 255;
  };
  for (int64_t y = 0; y < image.height; ++y) {
    for (int64_t x = 0; x < image.width; ++x) {
      const uint8_t first = next(x);
      image.row(y)[x] = has_colours ? Rgb{first, next(x), next(x)} : Rgb{first, first, first};
    }
  }
  return image;
}

}  // namespace reprise::image
