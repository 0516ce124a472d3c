// JPEG 2000, through OpenJPEG, which gives each component at its own resolution and depth.
#include <openjpeg.h>

#include <algorithm>
#include <cmath>

#include "loaders/image/formats.h"

namespace reprise::image {
namespace {

template <class T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

struct Cursor {
  std::string_view file;
  size_t offset = 0;
};

Owned<opj_stream_t> stream_over(Cursor& source) {
  Owned<opj_stream_t> stream(opj_stream_default_create(OPJ_TRUE), opj_stream_destroy);
  if (!stream) throw std::bad_alloc();
  opj_stream_set_user_data(stream.get(), &source, nullptr);
  opj_stream_set_user_data_length(stream.get(), source.file.size());
  opj_stream_set_read_function(stream.get(), [](void* to, size_t count, void* from) -> size_t {
    auto& [file, offset] = *static_cast<Cursor*>(from);
    if (offset >= file.size()) return SIZE_MAX;
    const size_t copied = file.copy(static_cast<char*>(to), count, offset);
    offset += copied;
    return copied;
  });
  opj_stream_set_skip_function(stream.get(), [](OPJ_OFF_T count, void* from) {
    static_cast<Cursor*>(from)->offset += count;
    return count;
  });
  opj_stream_set_seek_function(stream.get(), [](OPJ_OFF_T offset, void* from) {
    static_cast<Cursor*>(from)->offset = offset;
    return OPJ_TRUE;
  });
  return stream;
}

/// `x` and `y` are on the grid that all components share.
uint8_t sample_at(const opj_image_comp_t& plane, int64_t y, int64_t x) {
  const int64_t row = std::clamp<int64_t>(y / plane.dy - plane.y0, 0, plane.h - 1);
  const int64_t column = std::clamp<int64_t>(x / plane.dx - plane.x0, 0, plane.w - 1);
  const int64_t levels = int64_t{1} << plane.prec;
  const int64_t sample = plane.data[row * plane.w + column] + (plane.sgnd != 0 ? levels / 2 : 0);
  return as_byte(std::max<int64_t>(sample, 0), levels - 1);
}

Rgb from_ycc(const Rgb& ycc) {
  const auto mixed = [&](double blue, double red) {
    const double light = ycc[0] + blue * (ycc[1] - 128) + red * (ycc[2] - 128);
    return static_cast<uint8_t>(std::clamp(std::lround(light), 0L, 255L));
  };
  return {mixed(0, 1.402), mixed(-0.344136, -0.714136), mixed(1.772, 0)};
}

void convert(const opj_image_t& decoded, const Image& image) {
  const std::span planes(decoded.comps, decoded.numcomps);
  const OPJ_COLOR_SPACE space = decoded.color_space;
  const bool has_inks = space == OPJ_CLRSPC_CMYK;
  const auto is_whole = [](const opj_image_comp_t& plane) {
    return plane.data != nullptr && plane.w > 0 && plane.h > 0 && plane.prec <= 32;
  };
  need(std::ranges::all_of(planes, is_whole) && planes.size() >= (has_inks ? 4 : 1) &&
           space != OPJ_CLRSPC_EYCC,
       "its components are not known");
  const bool is_grey = planes.size() < 3 || space == OPJ_CLRSPC_GRAY;
  // A bare codestream names no colour space, but only chroma is ever subsampled.
  const bool is_ycc =
      !is_grey &&
      (space == OPJ_CLRSPC_SYCC ||
       (space != OPJ_CLRSPC_SRGB && (planes[1].dx > planes[0].dx || planes[1].dy > planes[0].dy)));
  for (int64_t y = 0; y < image.height; ++y) {
    for (int64_t x = 0; x < image.width; ++x) {
      const auto at = [&](size_t plane) {
        return sample_at(planes[is_grey ? 0 : plane], decoded.y0 + y, decoded.x0 + x);
      };
      const Rgb stored{at(0), at(1), at(2)};
      image.row(y)[x] = has_inks ? from_cmyk(stored[0], stored[1], stored[2], at(3))
                        : is_ycc ? from_ycc(stored)
                                 : stored;
    }
  }
}

}  // namespace

Image decode_jpeg2000(std::string_view file) {
  Cursor cursor{file};
  const Owned<opj_stream_t> stream = stream_over(cursor);
  const Owned<opj_codec_t> codec(
      opj_create_decompress(file[0] == 0 ? OPJ_CODEC_JP2 : OPJ_CODEC_J2K), opj_destroy_codec);
  opj_dparameters_t parameters;
  opj_set_default_decoder_parameters(&parameters);
  opj_image_t* header = nullptr;
  const bool has_header = opj_setup_decoder(codec.get(), &parameters) != 0 &&
                          opj_read_header(stream.get(), codec.get(), &header) != 0;
  const Owned<opj_image_t> decoded(header, opj_image_destroy);
  need(has_header, "its header is damaged");
  Image image(decoded->y1 - decoded->y0, decoded->x1 - decoded->x0);
  need(opj_decode(codec.get(), stream.get(), decoded.get()) != 0, "its data is damaged");
  convert(*decoded, image);
  return image;
}

}  // namespace reprise::image
