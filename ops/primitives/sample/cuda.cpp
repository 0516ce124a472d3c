#include "ops/primitives/sample/cuda.h"

#include "ops/codegen/config_writer.h"

namespace reprise {

KernelLaunch sample_launch(const Type& logits, const Target& target, const SampleArgs& args) {
  KernelLaunch launch;
  launch.threads = 512;
  const int64_t rows = logits.dim(0).hint();
  const int64_t most_blocks = target.has_clusters ? 8 : 1;
  // All blocks should be resident at once, two to a multiprocessor.
  launch.cluster = target.share_for(rows, 2, 1, most_blocks);
  launch.grid = {launch.cluster, rows, 1};
  ConfigWriter config;
  config.alias("Logit", logits.dtype);
  config.constant("kVocabulary", logits.dim(1).hint());
  config.constant("kThreads", launch.threads);
  config.constant("kMostBlocks", most_blocks);
  launch.source = config.source("ops/primitives/sample/device/sample.cu", "SampleTokens");
  for (const int64_t word : bits_as<std::array<int64_t, sizeof(args) / 8>>(args))
    launch.words.emplace_back(word);
  return launch;
}

}  // namespace reprise
