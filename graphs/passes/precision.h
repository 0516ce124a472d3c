#pragma once

namespace reprise {

/// How the GEMMs of a float32 model are computed.
enum class Precision { kFloat32, kTensorFloat32, kFloat16, kBFloat16, kIeee };

}  // namespace reprise
