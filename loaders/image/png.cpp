// PNG, through libpng. Its simplified interface would apply the file's gamma.
#include <png.h>

#include "loaders/image/formats.h"
#include "loaders/tensor_file/byte_reader.h"

namespace reprise::image {
namespace {

struct Reader {
  Reader() = default;
  Reader(const Reader&) = delete;
  Reader& operator=(const Reader&) = delete;
  ~Reader() { png_destroy_read_struct(&png, &info, nullptr); }

  png_structp png = png_create_read_struct(
      PNG_LIBPNG_VER_STRING, nullptr, [](png_structp, const char* message) { give_up(message); },
      [](png_structp, const char* /*warning*/) {});
  png_infop info = png_create_info_struct(png);
};

}  // namespace

Image decode_png(std::string_view file) {
  const Reader reader;
  if (reader.info == nullptr) throw std::bad_alloc();
  png_structp png = reader.png;
  ByteReader bytes(file);
  png_set_read_fn(png, &bytes, [](png_structp from, png_bytep to, size_t count) {
    std::memcpy(to, static_cast<ByteReader*>(png_get_io_ptr(from))->take(count).data(), count);
  });
  png_set_user_limits(png, PNG_UINT_31_MAX, PNG_UINT_31_MAX);
  png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
  png_read_info(png, reader.info);
  Image image(png_get_image_height(png, reader.info), png_get_image_width(png, reader.info));
  png_set_expand(png);
  png_set_strip_16(png);
  png_set_strip_alpha(png);
  png_set_gray_to_rgb(png);
  const int passes = png_set_interlace_handling(png);
  png_read_update_info(png, reader.info);
  need(png_get_rowbytes(png, reader.info) == image.width * sizeof(Rgb), "its pixels are not RGB");
  for (int pass = 0; pass < passes; ++pass) {
    for (int64_t y = 0; y < image.height; ++y) png_read_row(png, image.row(y)->data(), nullptr);
  }
  return image;
}

}  // namespace reprise::image
