#include <algorithm>

#include "cli/command.h"
#include "cli/console.h"
#include "cli/input_files.h"
#include "cli/name_list.h"
#include "cli/result_files.h"
#include "runtime/support/error.h"
#include "runtime/tensors/elements.h"

namespace reprise::cli {
namespace {

void require_all_inputs(const Model& model, const NamedData& given) {
  for (const Declared& input : model.inputs()) {
    if (!input.is_optional && !given.contains(input.name))
      fail_listing_inputs(model, text("the input '{}' is missing", input.name));
  }
}

std::vector<std::string> first_values(const Tensor& tensor) {
  constexpr int64_t kShown = 8;
  std::vector<std::string> values;
  for (int64_t index = 0; index < std::min(tensor.count(), kShown); ++index) {
    values.push_back(element_text(tensor, index));
  }
  if (tensor.count() > kShown) values.emplace_back("...");
  return values;
}

class Run : public Command {
 public:
  const char* name() const override { return "run"; }
  const char* summary() const override { return "Run a model once on tensors from files"; }

  Flags flags() override {
    return Flags{model_argument(path_)} + input_flags(inputs_) +
           Flags{text_flag("--output-dir", "DIR", folder_, "Write each output as DIR/NAME.npy"),
                 list_flag("--outputs", "NAME,...", picked_, "Compute only these outputs"),
                 whole_flag("--seed", seed_, 0, UINT64_MAX,
                            "For random operators. Default: a fresh one")};
  }

  Outcome execute(Options& options) override {
    for (const std::string& output : split_name_lists(picked_)) options.set("output", output);
    if (seed_) options.set("seed", std::to_string(*seed_));
    const Model model(path_, options);
    if (folder_) require_distinct_files(model.outputs());
    const NamedData inputs = read_named_inputs(model, inputs_);
    require_all_inputs(model, inputs);

    show_progress("running");
    Runner runner(model);
    const std::vector<Datum> results = runner.run(inputs);
    // Before anything is printed, since a closed pipe ends the process.
    if (folder_) write_results(*folder_, model.outputs(), results, Sources(path_, inputs_));
    for (size_t index = 0; const Datum& result : results) {
      const std::string& output = model.outputs()[index++].name;
      if (result.tensors.empty()) print("{}: empty", output);
      for (const auto& [name, tensor] : result.parts(output))
        print("{}: {} {} = {}", name, tensor.dtype(), tensor.shape(), first_values(tensor));
    }
    return Outcome::kSuccess;
  }

 private:
  std::string path_;
  std::vector<std::string> inputs_;
  std::vector<std::string> picked_;
  std::optional<std::string> folder_;
  std::optional<uint64_t> seed_;
};

}  // namespace

std::unique_ptr<Command> run_command() { return std::make_unique<Run>(); }

}  // namespace reprise::cli
