#include <nlohmann/json.hpp>

#include "cli/command.h"
#include "cli/console.h"
#include "cli/reports.h"
#include "cli/request.h"
#include "cli/shapes.h"
#include "reprise/verify.h"

namespace reprise::cli {
namespace {

std::string word(const Json& object, const char* key) { return object.at(key).get<std::string>(); }

std::string node_of(const Json& finding) {
  return text("node '{}' ({})", word(finding, "node"), word(finding, "operator"));
}

/// JSON has null for an infinity.
std::string error(const Json& x) { return x.is_null() ? "inf" : text("{:.2e}", x.get<double>()); }

void print_outputs(const Json& report) {
  std::vector<Row> rows{{"output", "type", "relative L2", "worst error", "verdict"}};
  for (const Json& output : report.at("outputs")) {
    const Json& difference = output.at("difference");
    // The errors are over finite floats, and say nothing of another kind of difference.
    const bool errors_tell = difference.is_null() || output.at("relative_l2") > report.at("bound");
    const auto shown = [&](const char* key) { return errors_tell ? error(output.at(key)) : "-"; };
    rows.push_back({word(output, "name"),
                    text("{} {}", word(output, "dtype"), output.at("shape").get<Dims>()),
                    shown("relative_l2"), shown("largest_error"),
                    difference.is_null() ? "agrees" : difference.get<std::string>()});
  }
  print_table("<<>><", rows);
}

void print_divergence(const Json& divergence) {
  const Json& value = divergence.at("value");
  const auto rewrites = divergence.at("rewrites").get<std::vector<std::string>>();
  print("first divergence: {}", node_of(divergence));
  print("  in '{}', {}", word(value, "name"), word(value, "difference"));
  print("  rewrites that covered it: {}", rewrites.empty() ? "none" : join(rewrites));
  const Json& unfused = divergence.at("unfused");
  if (unfused.at("difference").is_null()) {
    print("  with --no-fuse it agrees, with a relative L2 error of {}",
          error(unfused.at("relative_l2")));
  } else {
    print("  with --no-fuse too, {}", word(unfused, "difference"));
  }
}

void print_report(const Json& report) {
  print("{} against the unfused list on the CPU in float32; bound {:.0e}", word(report, "device"),
        report.at("bound").get<double>());
  print_outputs(report);
  if (!report.at("divergence").is_null()) print_divergence(report.at("divergence"));
  if (const Json& overflows = report.at("overflows"); !overflows.empty()) {
    print("first float16 overflow: {}", node_of(overflows[0]));
    print("  '{}' reaches {:.4g}, and float16 ends at 65504", word(overflows[0], "value"),
          overflows[0].at("magnitude").get<double>());
    if (overflows.size() > 1) print("  --json lists {} more", overflows.size() - 1);
  }
  print_line(report.at("agrees").get<bool>() ? "PASS" : "FAIL");
}

class Verify : public Command {
 public:
  const char* name() const override { return "verify"; }
  const char* summary() const override { return "Check the fast path against plain float32"; }

  Flags flags() override {
    constexpr double kMost = 1e9;
    return Flags{model_argument(path_), shapes_flag(shapes_)} + input_flags(inputs_) +
           Flags{number_flag("--rel-l2", "E", bound_, kMost,
                             "The bound on each output's relative L2 error. Default: by precision"),
                 switch_flag("--json", json_, "Print one JSON object")};
  }

  Outcome execute(Options& options) override {
    const Model model(path_, options);
    const std::vector<Tensor> inputs =
        with_default_values(shaped_inputs(model, shapes_, read_inputs(model, inputs_)));
    const std::vector<rp_tensor> views = views_of(inputs);
    const Json report = Json::parse(text_from([&](char** json) {
      return rp_model_verify(model.get(), views.data(), views.size(), bound_.value_or(-1), json);
    }));
    (json_ ? print_json : print_report)(report);
    return report.at("agrees").get<bool>() ? Outcome::kSuccess : Outcome::kResultsDiffer;
  }

 private:
  std::string path_;
  std::vector<std::string> shapes_;
  std::vector<std::string> inputs_;
  std::optional<double> bound_;
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> verify_command() { return std::make_unique<Verify>(); }

}  // namespace reprise::cli
