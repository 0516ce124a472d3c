#pragma once

#include <cstdint>
#include <random>

namespace reprise {

/// Seeded, so that a failure repeats.
class Dice {
 public:
  explicit Dice(uint32_t seed) : engine_(seed) {}

  /// From `least` to `most`, both included.
  int between(int64_t least, int64_t most) {
    return static_cast<int>(least + static_cast<int64_t>(engine_() % (most - least + 1)));
  }
  int below(int64_t count) { return between(0, count - 1); }
  std::mt19937& engine() { return engine_; }

 private:
  std::mt19937 engine_;
};

}  // namespace reprise
