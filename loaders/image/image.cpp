#include "loaders/image/image.h"

#include <algorithm>
#include <bit>

#include "loaders/image/formats.h"
#include "runtime/support/log.h"

namespace reprise {
namespace image {

Image::Image(int64_t height, int64_t width) : height(height), width(width) {
  constexpr int64_t kMostPixels = 1 << 28;  // a file of a few bytes can claim any number
  need(height > 0 && width > 0, "it has no pixels");
  require(height <= kMostPixels / width, Status::kUnsupported,
          "an image of {}x{} pixels is not supported; it may have {}", width, height, kMostPixels);
  pixels = Tensor(DType::kUInt8, {height, width, 3});
  std::fill_n(pixels.data(), pixels.bytes(), std::byte{});
}

void give_up(std::string_view why) { fail(Status::kInvalidArgument, "{}", why); }

uint8_t as_byte(uint64_t sample, uint64_t most) {
  sample = std::min(sample, most);
  if (most > 255 && std::has_single_bit(most + 1)) return sample >> (std::bit_width(most) - 8);
  return (sample * 255 + most / 2) / most;
}

Rgb from_cmyk(uint8_t cyan, uint8_t magenta, uint8_t yellow, uint8_t black) {
  const auto light = [&](int ink) {
    return static_cast<uint8_t>(((255 - ink) * (255 - black) + 127) / 255);
  };
  return {light(cyan), light(magenta), light(yellow)};
}

}  // namespace image

Tensor decode_image(std::string_view file) {
  using namespace image;
  using namespace std::string_view_literals;
  struct Format {
    std::string_view signature;
    Image (*decode)(std::string_view);
  };
  static constexpr std::array kFormats{Format{"BM", decode_bmp},
                                       Format{"\xff\xd8", decode_jpeg},
                                       Format{"\0\0\0\x0cjP"sv, decode_jpeg2000},
                                       Format{"\xff\x4f", decode_jpeg2000},
                                       Format{"\x89PNG", decode_png},
                                       Format{"P", decode_pnm},
                                       Format{"II", decode_tiff},
                                       Format{"MM", decode_tiff},
                                       Format{"RIFF", decode_webp}};
  try {
    for (const Format& format : kFormats) {
      if (file.starts_with(format.signature)) return format.decode(file).pixels;
    }
    give_up("its format is not known");
  } catch (const Error& error) {
    if (error.status() != Status::kInvalidArgument) throw;
    log(LogLevel::kDebug, "an image cannot be decoded: {}", error.what());
    return {DType::kUInt8, {0, 0, 3}};
  }
}

}  // namespace reprise
