#include "ops/primitives/sample/cuda.h"

#include "runtime/support/text.h"

namespace reprise {

KernelLaunch draw_launch(const Type& logits, const Target& target, const DrawArgs& args) {
  KernelLaunch launch;
  launch.threads = 512;
  launch.cluster = target.has_clusters ? 8 : 1;
  launch.grid = {launch.cluster, logits.dim(0).hint(), 1};
  launch.source = {"ops/primitives/sample/device/draw.cu", "draw_tokens",
                   text("#pragma once\n#include \"runtime/tensors/device/numbers.h\"\n"
                        "namespace reprise {{\nusing Logit = {};\n"
                        "constexpr int kVocabulary = {}, kThreads = {}, kBlocks = {};\n}}\n",
                        type_name(logits.dtype), logits.dim(1), launch.threads, launch.cluster)};
  for (const int64_t word : bits_as<std::array<int64_t, sizeof(args) / 8>>(args))
    launch.words.emplace_back(word);
  return launch;
}

}  // namespace reprise
