#include <algorithm>
#include <cctype>
#include <map>

#include "cli/command.h"
#include "cli/console.h"
#include "cli/input_files.h"
#include "cli/name_list.h"
#include "loaders/tensor_file/tensor_file.h"
#include "runtime/elements.h"
#include "runtime/error.h"

namespace reprise::cli {
namespace {

std::string file_name_for(const std::string& output) {
  constexpr size_t kLongest = 251;  // with the extension, all that file systems allow
  std::string name;
  unsigned char previous = 0;
  for (const unsigned char byte : output) {
    const bool continues_character = previous >= 0x80 && (byte & 0xc0) == 0x80;  // in UTF-8
    const bool is_safe = std::isalnum(byte) != 0 || byte == '.' || byte == '-';
    if (!continues_character) name += is_safe ? static_cast<char>(byte) : '_';
    previous = byte;
  }
  return name.substr(0, kLongest) + ".npy";
}

template <class Named>
void require_distinct_files(const std::vector<Named>& outputs) {
  std::map<std::string, std::string> owners;
  for (const Named& output : outputs) {
    const auto& [file, owner] = *owners.emplace(file_name_for(output.name), output.name).first;
    require(owner == output.name, Status::kInvalidArgument,
            "the outputs '{}' and '{}' would both be written to {}; pick one with --outputs", owner,
            output.name, file);
  }
}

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

void write_output(const std::string& folder, const std::string& name, const Tensor& tensor) {
  write_npy(text("{}/{}", folder.empty() ? "." : folder, file_name_for(name)), tensor);
  if (const DType written = numpy_dtype(tensor.dtype()); written != tensor.dtype()) {
    print_remark("note",
                 text("wrote '{}' as {}, because NumPy has no {}", name, written, tensor.dtype()));
  }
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
    std::vector<NamedTensor> tensors;
    for (size_t index = 0; const Datum& output : runner.run(inputs)) {
      const std::string& name = model.outputs()[index++].name;
      if (output.tensors.empty()) print("{}: empty", name);
      std::ranges::copy(output.parts(name), std::back_inserter(tensors));
    }
    if (folder_) require_distinct_files(tensors);
    for (const auto& [name, tensor] : tensors) {
      if (folder_) write_output(*folder_, name, tensor);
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
