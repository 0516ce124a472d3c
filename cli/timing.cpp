#include "cli/timing.h"

#include <algorithm>
#include <atomic>
#include <ctime>
#include <future>
#include <numeric>

#include "cli/console.h"

namespace reprise::cli {
namespace {

// The processor time used so far stands for the dynamic loader's work. /proc's start time has
// 10 ms steps, and some sandboxes leave it zero.
const auto kProcessStart =
    Clock::now() - Seconds(static_cast<double>(std::clock()) / CLOCKS_PER_SEC);

struct Schedule {
  Clock::time_point warm;
  Clock::time_point end;
  std::atomic<bool> failed = false;
};

struct Record {
  Clock::time_point begin;
  Clock::time_point end;
  std::vector<float> latencies_us;
};

Record run_stream(Stream& stream, const Schedule& schedule) {
  size_t turn = 0;
  const auto next = [&]() -> Request& { return stream.requests[turn++ % stream.requests.size()]; };
  while (!schedule.failed && (turn < stream.requests.size() || Clock::now() < schedule.warm)) {
    next().run(stream.runner);
  }
  Record record{.begin = Clock::now()};
  while (!schedule.failed && record.end < schedule.end) {
    Request& request = next();
    const Clock::time_point start = Clock::now();
    request.run(stream.runner);
    record.end = Clock::now();
    record.latencies_us.push_back(static_cast<float>(Microseconds(record.end - start).count()));
  }
  return record;
}

Timings summarise_all(const std::vector<Record>& records) {
  std::vector<float> latencies;
  Clock::time_point begin = Clock::time_point::max();
  Clock::time_point end;
  for (const Record& record : records) {
    latencies.insert(latencies.end(), record.latencies_us.begin(), record.latencies_us.end());
    begin = std::min(begin, record.begin);
    end = std::max(end, record.end);
  }
  return summarise(std::move(latencies), end - begin);
}

}  // namespace

Timings summarise(std::vector<float> latencies_us, Seconds duration) {
  std::ranges::sort(latencies_us);
  const size_t count = latencies_us.size();
  const auto percentile = [&](size_t percent) { return latencies_us[(count * percent - 1) / 100]; };
  const double total_us = std::accumulate(latencies_us.begin(), latencies_us.end(), 0.0);
  return {.requests = count,
          .duration_s = duration.count(),
          .min_us = latencies_us.front(),
          .mean_us = total_us / static_cast<double>(count),
          .p50_us = percentile(50),
          .p99_us = percentile(99)};
}

double seconds_since_process_start() { return Seconds(Clock::now() - kProcessStart).count(); }

Seconds warm_up_for(Seconds duration) { return std::min(duration / 4, Seconds(0.5)); }

Timings time_streams(std::deque<Stream>& streams, Seconds duration) {
  using std::chrono::duration_cast;
  const Clock::time_point warm =
      Clock::now() + duration_cast<Clock::duration>(warm_up_for(duration));
  Schedule schedule{warm, warm + duration_cast<Clock::duration>(duration)};
  const auto work = [&](Stream& stream) {
    try {
      return run_stream(stream, schedule);
    } catch (...) {
      schedule.failed = true;
      throw;
    }
  };
  std::vector<std::future<Record>> running;
  running.reserve(streams.size());
  for (Stream& stream : streams) {
    running.push_back(std::async(std::launch::async, work, std::ref(stream)));
  }
  std::vector<Record> records;
  for (std::future<Record>& stream : running) {
    do {
      const double left_s = std::max(Seconds(schedule.end - Clock::now()).count(), 0.0);
      show_progress(text("timing, {:.0f} s left", left_s));
    } while (stream.wait_for(std::chrono::seconds(1)) != std::future_status::ready);
    records.push_back(stream.get());
  }
  return summarise_all(records);
}

}  // namespace reprise::cli
