#include <algorithm>
#include <filesystem>

#include "cli/command.h"
#include "cli/console.h"
#include "loaders/tensor_file/tensor_file.h"
#include "runtime/comparison.h"
#include "runtime/error.h"

namespace reprise::cli {
namespace {

namespace fs = std::filesystem;
constexpr Status kInvalid = Status::kInvalidArgument;

/// The entries named PREFIX, a number and SUFFIX, in the order of their numbers.
std::vector<std::string> numbered_entries(const fs::path& folder, std::string_view prefix,
                                          std::string_view suffix) {
  std::error_code error;
  const fs::directory_iterator entries(folder, error);
  require(!error, Status::kIoError, "cannot read {}: {}", folder.string(), error.message());
  std::vector<std::string> names;
  for (const fs::directory_entry& entry : entries) {
    const std::string name = entry.path().filename();
    const size_t end = std::min(name.find_first_not_of("0123456789", prefix.size()), name.size());
    if (name.starts_with(prefix) && end > prefix.size() && name.substr(end) == suffix) {
      names.push_back(name);
    }
  }
  std::ranges::sort(names, {},
                    [](const std::string& name) { return std::pair(name.size(), name); });
  return names;
}

/// `side` is "input" or "output". Files are matched to the model's values by position.
std::vector<Datum> read_side(const fs::path& data_set, const std::string& side,
                             const std::vector<Declared>& values) {
  const size_t found = numbered_entries(data_set, side + "_", ".pb").size();
  require(found == values.size(), kInvalid, "the model has {} {}s, but there are {} {} files",
          values.size(), side, found, side);
  std::vector<Datum> data;
  for (const Declared& value : values) {
    data.push_back(read_datum_file(data_set / text("{}_{}.pb", side, data.size()), value.kind,
                                   value.is_optional));
  }
  return data;
}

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
  NamedData inputs;
  for (size_t index = 0; const Datum& input : read_side(data_set, "input", model.inputs()))
    inputs[model.inputs()[index++].name] = input;
  const std::vector<Datum> expected = read_side(data_set, "output", model.outputs());
  const std::vector<Datum> got = runner.run(inputs);
  for (size_t index = 0; index < got.size(); ++index)
    check_output(model.outputs()[index].name, got[index], expected[index], tolerance, worst);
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
