// ImageDecoder. The host decodes the file, and the device arranges the channels.
#include "loaders/image/image.h"
#include "loaders/onnx/compose/host.h"
#include "loaders/onnx/operator_table.h"

namespace reprise {
namespace {

std::vector<Tensor> decode(const std::vector<Tensor>& operands) {
  const Tensor& file = operands[0];
  return {decode_image({file.data_as<char>(), static_cast<size_t>(file.count())})};
}

Results image_decoder(Import& in) {
  Value* bytes = in.input_of_rank(0, 1);
  expect(bytes->dtype == DType::kUInt8, "the input must be uint8, not {}", bytes->dtype);
  Value* pixels = on_host(in, {bytes}, {{DType::kUInt8, {}, 3}}, decode)[0];
  const Shape shape{pixels->dim(0), pixels->dim(1), in.guards.fix(pixels->dim(2))};
  pixels = in.b.reshape(pixels, shape);
  const std::string format = in.choice("pixel_format", {"RGB", "BGR", "Grayscale"});
  if (format == "RGB") return pixels;
  if (format == "BGR") return in.b.slice(pixels, 2, 2, 3, -1);
  // ITU-R BT.601's luma, in 16 fractional bits.
  const auto part = [&](int channel, double weight) {
    return cast(in.b.slice(pixels, 2, channel, 1), DType::kUInt32) * weight;
  };
  return cast((part(0, 19595) + part(1, 38470) + part(2, 7471) + 32768.0) / 65536.0, DType::kUInt8);
}

}  // namespace

OperatorTable image_decoder_operators() { return {{"ImageDecoder", 20, 1, 1, image_decoder}}; }

}  // namespace reprise
