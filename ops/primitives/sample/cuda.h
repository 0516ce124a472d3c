#pragma once

#include "ops/codegen/launch.h"
#include "ops/primitives/sample/device/sample_args.h"

namespace reprise {

/// sample.cu for logits of this dtype and shape, [rows, vocabulary].
KernelLaunch sample_launch(const Type& logits, const Target& target, const SampleArgs& args);

}  // namespace reprise
