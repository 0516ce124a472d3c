// JPEG, through libjpeg-turbo, whose upsampling the standard prescribes.
#include "loaders/image/formats.h"

// clang-format off: each of these needs the one before it.
#include <cstdio>
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

namespace reprise::image {
namespace {

void on_error(j_common_ptr jpeg) {
  std::array<char, JMSG_LENGTH_MAX> message{};
  jpeg->err->format_message(jpeg, message.data());
  give_up(message.data());
}

/// After these warnings, the library would make up the pixels that it lacks.
void on_message(j_common_ptr jpeg, int /*level*/) {
  const int code = jpeg->err->msg_code;
  const bool lacks_scans =
      code == JWRN_JPEG_EOF && reinterpret_cast<j_decompress_ptr>(jpeg)->progressive_mode != 0;
  if (lacks_scans || code == JWRN_HIT_MARKER || code == JWRN_HUFF_BAD_CODE ||
      code == JWRN_MUST_RESYNC)
    on_error(jpeg);
}

/// Each scan may go over the whole image, and takes only a few bytes of the file.
void on_progress(j_common_ptr jpeg) {
  constexpr int kMostScans = 500;
  need(reinterpret_cast<j_decompress_ptr>(jpeg)->input_scan_number <= kMostScans,
       "it has too many scans");
}

}  // namespace

Image decode_jpeg(std::string_view file) {
  jpeg_error_mgr errors{};
  jpeg_progress_mgr progress{on_progress};
  jpeg_decompress_struct jpeg{jpeg_std_error(&errors)};
  errors.error_exit = on_error;
  errors.emit_message = on_message;
  const std::unique_ptr<jpeg_decompress_struct, void (*)(j_decompress_ptr)> owner(
      &jpeg, jpeg_destroy_decompress);
  jpeg_create_decompress(&jpeg);
  jpeg.progress = &progress;
  jpeg_mem_src(&jpeg, bytes_of(file), file.size());
  jpeg_read_header(&jpeg, TRUE);
  Image image(jpeg.image_height, jpeg.image_width);
  const bool has_inks = jpeg.out_color_space == JCS_CMYK;
  if (!has_inks) jpeg.out_color_space = JCS_RGB;
  jpeg_start_decompress(&jpeg);
  std::vector<std::array<uint8_t, 4>> inks(has_inks ? image.width : 0);
  for (int64_t y = 0; y < image.height; ++y) {
    Rgb* out = image.row(y);
    JSAMPROW row = has_inks ? inks[0].data() : out->data();
    jpeg_read_scanlines(&jpeg, &row, 1);
    // Adobe's files hold inks inverted, and all others follow them.
    for (const auto& [c, m, ye, k] : inks) *out++ = from_cmyk(255 - c, 255 - m, 255 - ye, 255 - k);
  }
  return image;
}

}  // namespace reprise::image
