#include <nlohmann/json.hpp>

#include "cli/command.h"
#include "cli/console.h"
#include "cli/reports.h"
#include "cli/shapes.h"
#include "runtime/support/error.h"

namespace reprise::cli {
namespace {

constexpr Status kInvalid = Status::kInvalidArgument;

std::string plain(const Json& value) {
  return value.is_string() ? value.get<std::string>() : value.dump();
}

std::string shape_text(const Json& shape) {
  if (shape.is_null()) return "any shape";
  std::vector<std::string> dims;
  for (const Json& dim : shape) dims.push_back(plain(dim).empty() ? "?" : plain(dim));
  return text("{}", dims);
}

std::string type_text(const Json& value) {
  const std::string kind = plain(value.at("kind"));
  std::string type = plain(value.at("dtype"));
  if (value.contains("key_dtype"))
    type = text("map from {} to {}", plain(value.at("key_dtype")), type);
  if (kind.starts_with("sequence")) type = "sequence of " + type;
  return value.at("optional") == true ? "optional " + type : type;
}

void print_values(const Json& contents, const char* side) {
  std::vector<Row> rows;
  for (const Json& value : contents.at(side)) {
    rows.push_back({plain(value.at("name")), type_text(value), shape_text(value.at("shape"))});
  }
  print("{}:", side);
  print_table("<<<", rows);
}

void print_contents(const Json& contents) {
  std::vector<std::string> opsets;
  for (const auto& opset : contents.at("opsets").items()) {
    const std::string domain = opset.key().empty() ? "ai.onnx" : opset.key();
    opsets.push_back(text("{} {}", domain, plain(opset.value())));
  }
  print("producer: {}", plain(contents.at("producer")));
  print("IR version: {}", plain(contents.at("ir_version")));
  print("opsets: {}", join(opsets));
  print("weights: {}", describe_bytes(contents.at("weight_bytes").get<uint64_t>()));
  print_values(contents, "inputs");
  if (!contents.at("overridable").empty()) print_values(contents, "overridable");
  print_values(contents, "outputs");

  std::vector<Row> operators;
  for (const auto& entry : contents.at("operators").items()) {
    operators.push_back({entry.key(), plain(entry.value())});
  }
  print_line("operators:");
  print_table("<>", operators);

  std::vector<Row> on_host;
  for (const Json& node : contents.at("host_nodes"))
    on_host.push_back({plain(node.at("operator")), text("node '{}'", plain(node.at("node")))});
  if (!on_host.empty()) print_line("on the host, whatever the device:");
  print_table("<<", on_host);

  std::vector<Row> unsupported;
  for (const Json& node : contents.at("unsupported")) {
    unsupported.push_back({plain(node.at("operator")), "opset " + plain(node.at("opset")),
                           text("node '{}'", plain(node.at("node"))), plain(node.at("reason"))});
  }
  print_line(unsupported.empty() ? "every operator is supported" : "unsupported:");
  print_table("<<<<", unsupported);
}

void require_supported(const Json& contents) {
  std::vector<std::string> operators;
  for (const Json& node : contents.at("unsupported")) {
    const std::string name = plain(node.at("operator"));
    if (std::ranges::count(operators, name) == 0) operators.push_back(name);
  }
  require(operators.empty(), Status::kUnsupported, "unsupported operators: {}", join(operators));
}

class Inspect : public Command {
 public:
  const char* name() const override { return "inspect"; }
  const char* summary() const override { return "Show what a model holds and how it would run"; }

  Flags flags() override {
    return Flags{model_argument(path_), shapes_flag(shapes_)} + input_flags(inputs_) +
           Flags{
               switch_flag("--plan", plan_, "Show the launches, their backends and the arena size"),
               switch_flag("--dot", dot_, "Print only the graph of launches, for Graphviz"),
               text_flag("--target", "sm_NN|cpu|device", target_,
                         "What to plan for; needs no GPU. Default: sm_90"),
               switch_flag("--compile", compile_, "Compile the plan's kernels into the cache"),
               switch_flag("--json", json_, "Print one JSON object"),
           };
  }

  Outcome execute(Options& options) override {
    require(!dot_ || !json_, kInvalid, "--dot and --json both print to stdout; give one of them");
    Json contents =
        Json::parse(text_from([&](char** json) { return rp_inspect(path_.c_str(), json); }));
    if (!json_ && !dot_) print_contents(contents);
    const bool wants_plan = plan_ || dot_ || compile_ || target_;
    if (wants_plan && contents.at("unsupported").empty()) {
      contents["plan"] = make_plan(options);
      if (!json_) (dot_ ? print_dot : print_plan)(contents.at("plan"));
    }
    if (json_) print_json(contents);
    require_supported(contents);
    return Outcome::kSuccess;
  }

 private:
  Json make_plan(const Options& options) const {
    const Model model(path_, options);
    const std::vector<Tensor> inputs = shaped_inputs(model, shapes_, read_inputs(model, inputs_));
    const std::vector<rp_tensor> views = views_of(inputs);
    const std::string target = target_.value_or("sm_90");
    show_progress("planning");
    return Json::parse(text_from([&](char** json) {
      return rp_model_plan(model.get(), views.data(), views.size(),
                           target == "device" ? nullptr : target.c_str(), compile_ ? 1 : 0, json);
    }));
  }

  std::string path_;
  std::vector<std::string> shapes_;
  std::vector<std::string> inputs_;
  std::optional<std::string> target_;
  bool plan_ = false;
  bool dot_ = false;
  bool compile_ = false;
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> inspect_command() { return std::make_unique<Inspect>(); }

}  // namespace reprise::cli
