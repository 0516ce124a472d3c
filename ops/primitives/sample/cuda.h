#pragma once

#include "ops/codegen/launch.h"
#include "ops/primitives/sample/device/draw.h"

namespace reprise {

/// draw.cu for logits of this dtype and shape, [rows, vocabulary].
KernelLaunch draw_launch(const Type& logits, const Target& target, const DrawArgs& args);

}  // namespace reprise
