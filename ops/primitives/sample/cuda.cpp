#include "ops/primitives/sample/cuda.h"

#include "ops/codegen/config_writer.h"

namespace reprise {

KernelLaunch sample_launch(const Type& logits, const Target& target, const SampleArgs& args) {
  KernelLaunch launch;
  launch.threads = 512;
  launch.cluster = target.has_clusters ? 8 : 1;
  launch.grid = {launch.cluster, logits.dim(0).hint(), 1};
  ConfigWriter config;
  config.alias("Logit", logits.dtype);
  config.constant("kVocabulary", logits.dim(1).hint());
  config.constant("kThreads", launch.threads);
  config.constant("kBlocks", launch.cluster);
  launch.source = config.source("ops/primitives/sample/device/sample.cu", "SampleTokens");
  for (const int64_t word : bits_as<std::array<int64_t, sizeof(args) / 8>>(args))
    launch.words.emplace_back(word);
  return launch;
}

}  // namespace reprise
