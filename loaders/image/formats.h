// The decoder of each format. They fail with kInvalidArgument if the file is damaged, or is of a
// kind that they do not know.
#pragma once

#include <array>

#include "runtime/tensors/tensor.h"

namespace reprise::image {

using Rgb = std::array<uint8_t, 3>;

/// Black pixels, for a decoder to fill.
class Image {
 public:
  Image(int64_t height, int64_t width);

  Rgb* row(int64_t y) const { return pixels.data_as<Rgb>() + y * width; }

  int64_t height, width;
  Tensor pixels;
};

Image decode_bmp(std::string_view file);
Image decode_jpeg(std::string_view file);
Image decode_jpeg2000(std::string_view file);
Image decode_png(std::string_view file);
Image decode_pnm(std::string_view file);
Image decode_tiff(std::string_view file);
Image decode_webp(std::string_view file);

[[noreturn]] void give_up(std::string_view why);
inline void need(bool condition, std::string_view otherwise) {
  if (!condition) give_up(otherwise);
}

/// A sample from 0 to `most`, as one from 0 to 255. One of over 8 bits keeps its highest.
uint8_t as_byte(uint64_t sample, uint64_t most);
Rgb from_cmyk(uint8_t cyan, uint8_t magenta, uint8_t yellow, uint8_t black);

inline const uint8_t* bytes_of(std::string_view file) {
  return reinterpret_cast<const uint8_t*>(file.data());
}

}  // namespace reprise::image
