// Image files, as the pixels that they store: alpha, gamma, colour profiles and EXIF are ignored.
#pragma once

#include "runtime/tensors/tensor.h"

namespace reprise {

/// RGB as uint8 [height, width, 3], from the first image in a BMP, JPEG, JPEG 2000, PNG, PNM, TIFF
/// or WebP file. What cannot be decoded gives no pixels. Fails with kUnsupported if there are too
/// many.
Tensor decode_image(std::string_view file);

}  // namespace reprise
