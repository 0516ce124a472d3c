// WebP, through libwebp. Its decoder of animations takes still images too.
#include <webp/demux.h>

#include "loaders/image/formats.h"

namespace reprise::image {

Image decode_webp(std::string_view file) {
  WebPBitstreamFeatures features;
  need(WebPGetFeatures(bytes_of(file), file.size(), &features) == VP8_STATUS_OK,
       "its header is damaged");
  Image image(features.height, features.width);
  const WebPData data{bytes_of(file), file.size()};
  const std::unique_ptr<WebPAnimDecoder, void (*)(WebPAnimDecoder*)> decoder(
      WebPAnimDecoderNew(&data, nullptr), WebPAnimDecoderDelete);
  WebPAnimInfo canvas;
  uint8_t* rgba = nullptr;
  int time = 0;
  need(WebPAnimDecoderGetInfo(decoder.get(), &canvas) != 0 && canvas.canvas_width == image.width &&
           canvas.canvas_height == image.height &&
           WebPAnimDecoderGetNext(decoder.get(), &rgba, &time) != 0,
       "its first frame is damaged");
  for (Rgb& pixel : std::span(image.row(0), image.height * image.width)) {
    pixel = {rgba[0], rgba[1], rgba[2]};
    rgba += 4;
  }
  return image;
}

}  // namespace reprise::image
