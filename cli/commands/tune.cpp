#include <nlohmann/json.hpp>

#include "cli/command.h"
#include "cli/console.h"
#include "cli/reports.h"
#include "cli/request.h"
#include "cli/shapes.h"

namespace reprise::cli {
namespace {

void print_problem(const Json& problem) {
  const int count = problem.at("count").get<int>();
  print("{} {}, {} in a request", problem.at("primitive").get<std::string>(),
        problem.at("detail").get<std::string>(), count);
  std::vector<Row> rows{{"backend", "kernel", "request us", "us each over the best", ""}};
  const Json& candidates = problem.at("candidates");
  for (const Json& candidate : candidates) {
    Row& row = rows.emplace_back(
        Row{candidate.at("backend").get<std::string>(), candidate.at("kernel").get<std::string>()});
    if (candidate.at("request_us").is_null()) {
      row.insert(row.end(), {"", "", "rejected: " + candidate.at("rejected").get<std::string>()});
      continue;
    }
    const double us = candidate.at("request_us").get<double>();
    row.insert(row.end(),
               {text("{:.1f}", us),
                text("{:.2f}", (us - candidates[0].at("request_us").get<double>()) / count),
                candidate.at("guess_rank") == 0 ? "the default" : ""});
  }
  print_table("<<>><", rows);
}

class Tune : public Command {
 public:
  const char* name() const override { return "tune"; }
  const char* summary() const override {
    return "Find the fastest kernels for some shapes, and cache them";
  }

  Flags flags() override {
    return Flags{model_argument(path_), shapes_flag(shapes_)} + input_flags(inputs_) +
           Flags{
               count_flag("--candidates", candidates_,
                          "Kernels to try for each problem. Default: 16"),
               switch_flag("--json", json_, "Print one JSON object"),
           };
  }

  Outcome execute(Options& options) override {
    const Model model(path_, options);
    const Request request(
        model, with_default_values(shaped_inputs(model, shapes_, read_inputs(model, inputs_))),
        RP_MEMORY_DEVICE);
    const Json report = Json::parse(request.tune(Runner(model), candidates_));
    if (json_) {
      print_json(report);
      return Outcome::kSuccess;
    }
    for (const Json& problem : report.at("problems")) print_problem(problem);
    print("a request took {:.1f} us before and takes {:.1f} us now",
          report.at("before_us").get<double>(), report.at("after_us").get<double>());
    return Outcome::kSuccess;
  }

 private:
  std::string path_;
  std::vector<std::string> shapes_;
  std::vector<std::string> inputs_;
  int candidates_ = 0;
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> tune_command() { return std::make_unique<Tune>(); }

}  // namespace reprise::cli
