#include <algorithm>
#include <filesystem>

#include "cli/command.h"
#include "cli/console.h"
#include "cli/data_set.h"
#include "runtime/support/error.h"
#include "runtime/tensors/comparison.h"

namespace reprise::cli {
namespace {

namespace fs = std::filesystem;
constexpr Status kInvalid = Status::kInvalidArgument;

void check_output(const std::string& name, const Datum& got, const Datum& expected,
                  const Tolerance& tolerance, Comparison& worst) {
  require(got.kind == expected.kind, kInvalid, "output '{}': got {}, expected {}", name, got.kind,
          expected.kind);
  require(got.tensors.size() == expected.tensors.size(), kInvalid,
          "output '{}': got {} items, expected {}", name, got.tensors.size(),
          expected.tensors.size());
  for (size_t index = 0; const auto& [part, tensor] : got.parts(name)) {
    const Comparison comparison = compare(tensor, expected.tensors[index++], tolerance);
    require(comparison.difference.empty(), kInvalid, "output '{}': {}", part,
            comparison.difference);
    worst.largest_error = std::max(worst.largest_error, comparison.largest_error);
    worst.relative_l2 = std::max(worst.relative_l2, comparison.relative_l2);
  }
}

/// Throws at the first difference; else widens `worst` to cover this data set.
void check_data_set(const Model& model, Runner& runner, const fs::path& data_set,
                    const Tolerance& tolerance, Comparison& worst) {
  const Side inputs = read_side(data_set, "input", model.inputs(), model.overridable());
  const Side expected = read_side(data_set, "output", model.outputs());
  const NamedData request(inputs.begin(), inputs.end());
  const std::vector<Datum> got = runner.run(request);
  for (size_t index = 0; const auto& [name, datum] : expected)
    check_output(name, got[index++], datum, tolerance, worst);
}

/// Returns a summary of a case that passes, and throws for any other.
std::string check_case(const fs::path& folder, const Options& options, const Tolerance& tolerance,
                       const std::string& progress) {
  const std::vector<std::string> data_sets = numbered_entries(folder, "test_data_set_", "");
  require(!data_sets.empty(), kInvalid, "it has no test_data_set_N folder");
  const Model model(folder / "model.onnx", options);
  Runner runner(model);
  Comparison worst;
  for (const std::string& data_set : data_sets) {
    show_progress(text("{} {}", progress, (folder / data_set).string()));
    with_context(data_set,
                 [&] { check_data_set(model, runner, folder / data_set, tolerance, worst); });
  }
  return text("{} data set{}, worst error {:.2e}, relative L2 {:.2e}", data_sets.size(),
              data_sets.size() == 1 ? "" : "s", worst.largest_error, worst.relative_l2);
}

class Test : public Command {
 public:
  const char* name() const override { return "test"; }
  const char* summary() const override { return "Check folders in ONNX's test layout"; }

  Flags flags() override {
    constexpr double kMost = 1e9;
    return {
        required(list_flag("CASE_DIR", "DIR", cases_, "Holds model.onnx and test_data_set_N/")),
        number_flag("--rtol", "R", relative_, kMost, "Relative tolerance. Default: 1e-3"),
        number_flag("--atol", "A", absolute_, kMost, "Absolute tolerance. Default: 1e-7"),
        number_flag("--rel-l2", "E", relative_l2_, kMost,
                    "Bound each output's relative L2 error instead"),
    };
  }

  Outcome execute(Options& options) override {
    require(!relative_l2_ || (!relative_ && !absolute_), kInvalid,
            "--rel-l2 replaces --rtol and --atol; give one or the other");
    const Tolerance tolerance{relative_.value_or(1e-3), absolute_.value_or(1e-7), relative_l2_};
    size_t passed = 0;
    for (size_t index = 0; index < cases_.size(); ++index) {
      const std::string& folder = cases_[index];
      try {
        const std::string progress = text("[{}/{}]", index + 1, cases_.size());
        print("PASS {}: {}", folder, check_case(folder, options, tolerance, progress));
        ++passed;
      } catch (const Error& error) {
        if (error.status() == Status::kNoDevice) throw;  // no fault of this case
        print("FAIL {}: {}", folder, join(split(error.what(), '\n'), " "));
      }
    }
    print("{} passed, {} failed", passed, cases_.size() - passed);
    return passed == cases_.size() ? Outcome::kSuccess : Outcome::kResultsDiffer;
  }

 private:
  std::vector<std::string> cases_;
  std::optional<double> relative_;
  std::optional<double> absolute_;
  std::optional<double> relative_l2_;
};

}  // namespace

std::unique_ptr<Command> test_command() { return std::make_unique<Test>(); }

}  // namespace reprise::cli
