#pragma once

namespace reprise {

/// How the GEMMs of a float32 model are computed. kFloat8 is kFloat16, after which the large GEMMs
/// of any 16-bit float are quantised.
enum class Precision { kFloat32, kTensorFloat32, kFloat16, kBFloat16, kIeee, kFloat8 };

}  // namespace reprise
