#include "cli/traffic.h"

#include <algorithm>
#include <filesystem>
#include <numeric>

#include "cli/console.h"
#include "loaders/marked_text.h"
#include "runtime/files/files.h"

namespace reprise::cli {

std::vector<std::vector<Tensor>> read_traffic(const std::string& path, const Model& model,
                                              const GivenInputs& given) {
  std::string contents = parse_file(path, as_utf8);
  if (contents.find('\n') == std::string::npos) std::ranges::replace(contents, '\r', '\n');
  std::vector<std::vector<Tensor>> requests;
  int number = 0;
  for (std::string line : split(contents, '\n')) {
    ++number;
    line.erase(line.find_last_not_of(" \t\r") + 1);
    line.erase(0, line.find_first_not_of(" \t"));
    if (line.empty() || line.starts_with('#')) continue;
    with_context(text("{}, line {}", path, number), [&] {
      const std::string file = std::filesystem::path(path).parent_path() / line;
      requests.push_back(line.ends_with(".npz") || line.ends_with(".json")
                             ? shaped_inputs(model, {}, read_inputs(model, {file}))
                             : shaped_inputs(model, {line}, given));
    });
  }
  require(!requests.empty(), Status::kInvalidArgument, "{} lists no request", path);
  return requests;
}

Timings time_traffic(const Model& model, const Runner& runner,
                     std::span<const std::vector<Tensor>> requests, rp_memory memory) {
  std::vector<float> latencies_us;
  for (const std::vector<Tensor>& inputs : requests) {
    show_progress(text("request {} of {}", latencies_us.size() + 1, requests.size()));
    Request request(model, with_default_values(inputs), memory);
    const Clock::time_point start = Clock::now();
    with_context(shapes_text(model, inputs), [&] { request.run(runner); });
    latencies_us.push_back(static_cast<float>(Microseconds(Clock::now() - start).count()));
  }
  const Microseconds total(std::accumulate(latencies_us.begin(), latencies_us.end(), 0.0));
  return summarise(std::move(latencies_us), total);
}

}  // namespace reprise::cli
