// ImageDecoder, on the host. Leptonica does the decoding, and is opened at run time.
#include <leptonica/allheaders.h>

#include "loaders/onnx/compose/host.h"
#include "loaders/onnx/operator_table.h"
#include "runtime/shared_library.h"

namespace reprise {
namespace {

SharedLibrary open_leptonica() {
  for (const char* file : {"libleptonica.so.6", "liblept.so.5"}) {
    try {
      return {file};
    } catch (const Error&) {
      continue;
    }
  }
  fail(Status::kUnsupported, "decoding images is not supported without the Leptonica library");
}

const SharedLibrary& leptonica() {
  static const SharedLibrary library = open_leptonica();
  return library;
}

#define LEPTONICA(function) RP_SYMBOL(leptonica(), function)

struct DestroyImage {
  void operator()(PIX* image) const { LEPTONICA(pixDestroy)(&image); }
};
using Image = std::unique_ptr<PIX, DestroyImage>;

/// [height, width] pixels as 0xRRGGBBAA. What is no image gives none, as the standard has it.
std::vector<Tensor> decode(const std::vector<Tensor>& operands) {
  const Image stored(LEPTONICA(pixReadMem)(operands[0].data_as<uint8_t>(), operands[0].count()));
  const Image image(stored ? LEPTONICA(pixConvertTo32)(stored.get()) : nullptr);
  if (!image) return {Tensor(DType::kUInt32, {0, 0})};
  const Tensor pixels(DType::kUInt32,
                      {LEPTONICA(pixGetHeight)(image.get()), LEPTONICA(pixGetWidth)(image.get())});
  std::copy_n(LEPTONICA(pixGetData)(image.get()), pixels.count(), pixels.data_as<uint32_t>());
  return {pixels};
}

Results image_decoder(Import& in) {
  Value* bytes = in.input_of_rank(0, 1);
  expect(bytes->dtype == DType::kUInt8, "the input must be uint8, not {}", bytes->dtype);
  Value* pixels = in.b.unsqueeze(on_host(in, {bytes}, {{DType::kUInt32, {}, 2}}, decode)[0], 2);
  const auto channel = [&](const Expr& number) {
    return call(Fn::kShiftRight, {pixels, 24.0 - cast(number, DType::kUInt32) * 8.0}) & 255.0;
  };
  const std::string format = in.choice("pixel_format", {"RGB", "BGR", "Grayscale"});
  if (format == "Grayscale") {
    // ITU-R BT.601's luma, in 16 fractional bits.
    const auto part = [&](int number, double weight) {
      return channel(integer_literal(number)) * weight;
    };
    return cast((part(0, 19595) + part(1, 38470) + part(2, 7471) + 32768.0) / 65536.0,
                DType::kUInt8);
  }
  return in.b.map({pixels->dim(0), pixels->dim(1), 3},
                  cast(channel(format == "RGB" ? position(2) : 2.0 - position(2)), DType::kUInt8));
}

}  // namespace

OperatorTable image_decoder_operators() {
  return {{"ImageDecoder", 20, 1, 1, image_decoder, [](const NodeReader&) { leptonica(); }}};
}

}  // namespace reprise
