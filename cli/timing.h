// The timed loop of `infer bench`.
#pragma once

#include <chrono>
#include <deque>

#include "cli/request.h"

namespace reprise::cli {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;
using Microseconds = std::chrono::duration<double, std::micro>;

double seconds_since_process_start();
/// How long to run before timing for `duration`, so that a GPU raises its clocks.
Seconds warm_up_for(Seconds duration);

/// A runner, and the requests that it takes in turn.
struct Stream {
  explicit Stream(const Model& model) : runner(model) {}

  Runner runner;
  std::deque<Request> requests;
};

struct Timings {
  size_t requests = 0;
  double duration_s = 0;
  double min_us = 0;
  double mean_us = 0;
  double p50_us = 0;
  double p99_us = 0;
};

/// There must be at least one.
Timings summarise(std::vector<float> latencies_us, Seconds duration);

/// Runs each stream on a thread of its own: a warm-up, and then at least one timed request.
Timings time_streams(std::deque<Stream>& streams, Seconds duration);

}  // namespace reprise::cli
