#include <cmath>
#include <nlohmann/json.hpp>

#include "cli/command.h"
#include "cli/console.h"
#include "cli/generation_bench.h"
#include "cli/reports.h"
#include "cli/traffic.h"
#include "runtime/support/error.h"

namespace reprise::cli {
namespace {

constexpr size_t kRotatedBuffers = 4;

double rounded_us(double us) { return std::round(us * 1e3) / 1e3; }

void add_timings(const Timings& timings, Json& report) {
  report["requests"] = timings.requests;
  report["duration_s"] = timings.duration_s;
  report["requests_per_s"] = static_cast<double>(timings.requests) / timings.duration_s;
  report["p50_us"] = rounded_us(timings.p50_us);
  report["p99_us"] = rounded_us(timings.p99_us);
  report["mean_us"] = rounded_us(timings.mean_us);
  report["min_us"] = rounded_us(timings.min_us);
}

void print_latency(const char* label, const Json& timings) {
  const auto number = [&](const char* key) { return timings.at(key).get<double>(); };
  print("{:<11} p50 {:.1f} us, p99 {:.1f} us, mean {:.1f} us, least {:.1f} us", label,
        number("p50_us"), number("p99_us"), number("mean_us"), number("min_us"));
}

void print_report(const Json& report) {
  const auto word = [&](const char* key) { return report.at(key).get<std::string>(); };
  const auto number = [&](const char* key) { return report.at(key).get<double>(); };
  const auto counter = [&](const char* key) {
    return report.at("counters").at(key).get<uint64_t>();
  };
  print("device      {} ({})", word("device"), word("device_name"));
  print("shapes      {}", word("shapes"));
  print("ready       {:.3f} s from process start to first answer", number("ready_s"));
  if (report.contains("first_pass")) print_latency("first pass", report.at("first_pass"));
  print_latency(report.contains("first_pass") ? "second pass" : "latency", report);
  print("throughput  {:.1f} requests/s ({} requests in {:.2f} s; streams: {})",
        number("requests_per_s"), number("requests"), number("duration_s"), number("streams"));
  print("memory      weights {}, arenas {}", describe_bytes(counter("weight_bytes")),
        describe_bytes(counter("arena_bytes")));
  print("work        lowerings {}, graph builds {}, compilations {}", counter("lowerings"),
        counter("graph_builds"), counter("compilations"));
  for (const Json& later : report.at("then_shapes")) {
    print("then        {:.1f} us for the first request at {}", later.at("first_us").get<double>(),
          later.at("shapes").get<std::string>());
  }
  if (report.contains("profile")) print_profile(report.at("profile"));
}

/// A file's tensor serves other shapes only where its input's shape cannot change.
GivenInputs fixed_inputs(const Model& model, GivenInputs given) {
  for (size_t index = 0; index < given.size(); ++index) {
    if (!model.inputs()[index].has_fixed_shape()) given[index].reset();
  }
  return given;
}

class Bench : public Command {
 public:
  const char* name() const override { return "bench"; }
  const char* summary() const override { return "Measure latency and throughput"; }

  Flags flags() override {
    constexpr double kDay = 86400;
    return Flags{model_argument(path_), shapes_flag(shapes_)} + input_flags(inputs_) +
           Flags{
               number_flag("--duration", "SECONDS", duration_s_, kDay, "Time to run. Default: 3"),
               count_flag("--streams", stream_count_, "Threads, each with a runner. Default: 1"),
               switch_flag("--transfers", transfers_, "Keep inputs and outputs on the host"),
               switch_flag("--rotate", rotate_, "Give each request other buffers than the last"),
               list_flag("--then-shapes", "NAME:AxB,...", later_shapes_,
                         "Afterwards, time the first request at these shapes; may be repeated"),
               text_flag("--traffic", "FILE", traffic_,
                         "Run twice through a list of requests, a line of shapes for each"),
               switch_flag("--profile", profile_, "Also show the time of each launch"),
               switch_flag("--json", json_, "Print one JSON object"),
           } +
           generation_.flags();
  }

  Outcome execute(Options& options) override {
    if (generation_.is_wanted()) return time_generation(options);
    const Model model(path_, options);
    const GivenInputs given = read_inputs(model, inputs_);
    if (traffic_) return replay(model, *traffic_, given);
    const std::vector<Tensor> inputs = with_default_values(shaped_inputs(model, shapes_, given));
    std::vector<std::vector<Tensor>> later;  // resolved now, so that a mistake shows at once
    later.reserve(later_shapes_.size());
    for (const std::string& shapes : later_shapes_) {
      later.push_back(shaped_inputs(model, {shapes}, fixed_inputs(model, given)));
    }
    Json report = describe_setup(model, inputs);

    show_progress("running the first request");
    std::deque<Stream> streams;
    Stream& first = streams.emplace_back(model);
    add_request(model, inputs, first);
    report["ready_s"] = seconds_since_process_start();

    show_progress("preparing");
    while (std::ssize(streams) < stream_count_) streams.emplace_back(model);
    for (Stream& stream : streams) {
      const size_t wanted = rotate_ ? kRotatedBuffers : 1;
      while (stream.requests.size() < wanted) add_request(model, inputs, stream);
      stream.requests.front().prepare(stream.runner);
    }
    add_timings(time_streams(streams, duration()), report);
    report["counters"] = counters_of(model.get());
    report["then_shapes"] = time_first_requests(model, first.runner, later);
    if (profile_) {
      show_progress("profiling");
      report["profile"] = Json::parse(first.requests.front().profile(first.runner));
    }
    (json_ ? print_json : print_report)(report);
    return Outcome::kSuccess;
  }

 private:
  Seconds duration() const { return Seconds(duration_s_.value_or(3)); }

  Outcome time_generation(Options& options) const {
    require(shapes_.empty() && later_shapes_.empty() && stream_count_ == 1 && !transfers_ &&
                !rotate_ && !profile_ && !traffic_,
            Status::kInvalidArgument,
            "--generate takes none of --shapes, --then-shapes, --traffic, --streams, --transfers, "
            "--rotate and --profile");
    (json_ ? print_json
           : GenerationBench::print_report)(generation_.run(path_, options, inputs_, duration()));
    return Outcome::kSuccess;
  }

  Outcome replay(const Model& model, const std::string& path, const GivenInputs& given) const {
    require(shapes_.empty() && later_shapes_.empty() && !duration_s_ && stream_count_ == 1 &&
                !rotate_ && !profile_,
            Status::kInvalidArgument,
            "--traffic takes none of --shapes, --then-shapes, --duration, --streams, --rotate and "
            "--profile");
    const auto requests = read_traffic(path, model, fixed_inputs(model, given));
    Json report = describe_setup(model, requests[0]);
    const Runner runner(model);
    time_traffic(model, runner, std::span(requests).first(1), memory());
    report["ready_s"] = seconds_since_process_start();
    add_timings(time_traffic(model, runner, requests, memory()), report["first_pass"]);
    add_timings(time_traffic(model, runner, requests, memory()), report);
    report["counters"] = counters_of(model.get());
    report["then_shapes"] = Json::array();
    (json_ ? print_json : print_report)(report);
    return Outcome::kSuccess;
  }

  rp_memory memory() const { return transfers_ ? RP_MEMORY_HOST : RP_MEMORY_DEVICE; }

  void add_request(const Model& model, const std::vector<Tensor>& inputs, Stream& stream) const {
    stream.requests.emplace_back(model, inputs, memory()).run_first(stream.runner);
  }

  Json describe_setup(const Model& model, const std::vector<Tensor>& inputs) const {
    return {{"model", path_},
            {"device", rp_model_device(model.get())},
            {"device_name", rp_model_device_name(model.get())},
            {"shapes", shapes_text(model, inputs)},
            {"threads", rp_thread_count()},
            {"streams", stream_count_},
            {"transfers", transfers_},
            {"rotate", rotate_}};
  }

  Json time_first_requests(const Model& model, const Runner& runner,
                           const std::vector<std::vector<Tensor>>& requests) const {
    Json times = Json::array();
    for (const std::vector<Tensor>& inputs : requests) {
      const double us = Request(model, with_default_values(inputs), memory()).run_first(runner);
      times.push_back({{"shapes", shapes_text(model, inputs)}, {"first_us", us}});
    }
    return times;
  }

  std::string path_;
  std::vector<std::string> shapes_;
  std::vector<std::string> inputs_;
  std::vector<std::string> later_shapes_;
  std::optional<std::string> traffic_;
  std::optional<double> duration_s_;
  GenerationBench generation_;
  int stream_count_ = 1;
  bool transfers_ = false;
  bool rotate_ = false;
  bool profile_ = false;
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> bench_command() { return std::make_unique<Bench>(); }

}  // namespace reprise::cli
