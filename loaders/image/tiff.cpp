// TIFF, through libtiff.
#include <tiffio.h>

#include <algorithm>

#include "loaders/image/formats.h"

namespace reprise::image {
namespace {

struct Cursor {
  std::string_view file;
  toff_t offset = 0;
};

using Tiff = std::unique_ptr<TIFF, void (*)(TIFF*)>;

Tiff open_tiff(Cursor& source) {
  const std::unique_ptr<TIFFOpenOptions, void (*)(TIFFOpenOptions*)> options(TIFFOpenOptionsAlloc(),
                                                                             TIFFOpenOptionsFree);
  if (!options) throw std::bad_alloc();
  const TIFFErrorHandlerExtR ignore = [](TIFF*, void*, const char*, const char*, va_list) {
    return 1;
  };
  TIFFOpenOptionsSetErrorHandlerExtR(options.get(), ignore, nullptr);
  TIFFOpenOptionsSetWarningHandlerExtR(options.get(), ignore, nullptr);
  TIFFOpenOptionsSetMaxSingleMemAlloc(options.get(), tmsize_t{1} << 31);
  const TIFFReadWriteProc read = [](thandle_t from, void* to, tmsize_t count) -> tmsize_t {
    auto& [file, offset] = *static_cast<Cursor*>(from);
    const size_t copied =
        offset < file.size() ? file.copy(static_cast<char*>(to), count, offset) : 0;
    offset += copied;
    return static_cast<tmsize_t>(copied);
  };
  const TIFFSeekProc seek = [](thandle_t from, toff_t distance, int whence) {
    auto& [file, offset] = *static_cast<Cursor*>(from);
    return offset = distance + (whence == SEEK_CUR ? offset : whence == SEEK_END ? file.size() : 0);
  };
  const TIFFSizeProc size = [](thandle_t from) -> toff_t {
    return static_cast<Cursor*>(from)->file.size();
  };
  const TIFFMapFileProc map = [](thandle_t from, void** base, toff_t* bytes) {
    const std::string_view file = static_cast<Cursor*>(from)->file;
    *base = const_cast<char*>(file.data());  // which is only read
    *bytes = file.size();
    return 1;
  };
  return {TIFFClientOpenExt(
              "image", "r", &source, read, [](thandle_t, void*, tmsize_t) { return tmsize_t{0}; },
              seek, [](thandle_t) { return 0; }, size, map, nullptr, options.get()),
          TIFFClose};
}

template <class T>
T field(TIFF* tiff, ttag_t tag) {
  T value = 0;
  TIFFGetFieldDefaulted(tiff, tag, &value);
  return value;
}

/// The library multiplies colours by alpha unless the file has, so it is told that. Returns whether
/// it is true.
bool declare_premultiplied(TIFF* tiff) {
  uint16_t count = 0;
  const uint16_t* given = nullptr;
  if (TIFFGetField(tiff, TIFFTAG_EXTRASAMPLES, &count, &given) == 0 || count == 0) return false;
  std::vector kinds(given, given + count);
  const bool was = std::exchange(kinds[0], EXTRASAMPLE_ASSOCALPHA) == EXTRASAMPLE_ASSOCALPHA;
  TIFFSetField(tiff, TIFFTAG_EXTRASAMPLES, count, kinds.data());
  return was;
}

/// The library misplaces the rows of a grey tile that the image's edge cuts, so it is told that
/// none is cut. Returns that width.
uint32_t widen_to_whole_tiles(TIFF* tiff, uint32_t width, uint32_t height) {
  if (TIFFIsTiled(tiff) == 0) return width;
  constexpr uint64_t kMostPixels = 1 << 29;
  const uint64_t tile = field<uint32_t>(tiff, TIFFTAG_TILEWIDTH);
  need(tile > 0, "its tiles are empty");
  const uint64_t whole = (width + tile - 1) / tile * tile;
  need(whole * height <= kMostPixels, "its tiles are too large");
  TIFFSetField(tiff, TIFFTAG_IMAGEWIDTH, static_cast<uint32_t>(whole));
  return static_cast<uint32_t>(whole);
}

Rgb colour_of(uint32_t pixel, bool is_premultiplied) {
  const uint32_t alpha = is_premultiplied ? TIFFGetA(pixel) : 255;
  const auto whole = [&](uint32_t part) {
    return static_cast<uint8_t>(alpha == 0 ? 0 : std::min(part * 255 / alpha, 255U));
  };
  return {whole(TIFFGetR(pixel)), whole(TIFFGetG(pixel)), whole(TIFFGetB(pixel))};
}

}  // namespace

Image decode_tiff(std::string_view file) {
  Cursor cursor{file};
  const Tiff owner = open_tiff(cursor);
  TIFF* tiff = owner.get();
  need(tiff != nullptr, "its header is damaged");
  need(field<uint16_t>(tiff, TIFFTAG_SAMPLEFORMAT) != SAMPLEFORMAT_INT, "its samples are signed");
  const auto height = field<uint32_t>(tiff, TIFFTAG_IMAGELENGTH);
  const auto width = field<uint32_t>(tiff, TIFFTAG_IMAGEWIDTH);
  // The library flips an image as its orientation says, but never transposes it.
  const auto orientation = field<uint16_t>(tiff, TIFFTAG_ORIENTATION);
  const bool transposes = orientation >= ORIENTATION_LEFTTOP;
  const bool flips_x = orientation % 4 >= 2;
  const bool flips_y = (orientation - 1) % 4 >= 2;
  TIFFSetField(tiff, TIFFTAG_ORIENTATION, ORIENTATION_TOPLEFT);
  const bool is_premultiplied = declare_premultiplied(tiff);
  // The library forgets to invert grey that lies in a plane of its own.
  const bool is_negative = field<uint16_t>(tiff, TIFFTAG_PHOTOMETRIC) == PHOTOMETRIC_MINISWHITE &&
                           field<uint16_t>(tiff, TIFFTAG_PLANARCONFIG) == PLANARCONFIG_SEPARATE &&
                           field<uint16_t>(tiff, TIFFTAG_SAMPLESPERPIXEL) > 1;
  if (is_negative) TIFFSetField(tiff, TIFFTAG_PHOTOMETRIC, PHOTOMETRIC_MINISBLACK);

  Image image(transposes ? width : height, transposes ? height : width);
  const uint32_t pitch = widen_to_whole_tiles(tiff, width, height);
  std::vector<uint32_t> stored(size_t{pitch} * height);
  need(TIFFReadRGBAImageOriented(tiff, pitch, height, stored.data(), ORIENTATION_TOPLEFT, 1) != 0,
       "its data is damaged, or of a kind that libtiff cannot turn into RGB");
  for (size_t at = 0; is_negative && at < stored.size(); ++at) stored[at] ^= 0xffffffU;
  for (int64_t y = 0; y < image.height; ++y) {
    const int64_t down = flips_y ? image.height - 1 - y : y;
    for (int64_t x = 0; x < image.width; ++x) {
      const int64_t across = flips_x ? image.width - 1 - x : x;
      image.row(y)[x] = colour_of(
          stored[transposes ? across * pitch + down : down * pitch + across], is_premultiplied);
    }
  }
  return image;
}

}  // namespace reprise::image
