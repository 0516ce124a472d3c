#include <nlohmann/json.hpp>

#include "cli/command.h"
#include "cli/console.h"
#include "cli/reports.h"
#include "reprise/device.h"

namespace reprise::cli {
namespace {

void print_device(const Json& device) {
  const auto number = [&](const char* key) { return device.at(key).get<int64_t>(); };
  const auto mebibytes = [&](const char* key) { return number(key) >> 20; };
  const bool is_gpu = number("architecture") > 0;
  std::vector<Row> rows{
      {is_gpu ? "multiprocessors" : "cores", text("{}", number("multiprocessors"))},
      {"memory", text("{} of {} MiB in use", mebibytes("used_bytes"), mebibytes("total_bytes"))}};
  if (is_gpu) {
    rows.insert(rows.begin(), {"architecture", text("sm_{}", number("architecture"))});
    rows.push_back({"L2 cache", text("{} MiB", mebibytes("l2_bytes"))});
    rows.push_back(
        {"a block", text("{} threads, {} KiB of shared memory", number("threads_per_block"),
                         number("shared_bytes_per_block") >> 10)});
  }
  if (number("numa_node") >= 0) rows.push_back({"NUMA node", text("{}", number("numa_node"))});
  print("{}: {}", device.at("label").get<std::string>(), device.at("name").get<std::string>());
  print_table("<<", rows);
}

void print_missing(const Json& part) {
  const auto words = [&](const char* key) { return part.at(key).get<std::string>(); };
  print("{}: {}", words("name"), words("reason"));
  print_table("<<", {{"to fix it", words("fix")}});
}

class Devices : public Command {
 public:
  const char* name() const override { return "devices"; }
  const char* summary() const override { return "List the devices, and the versions of CUDA"; }
  Flags flags() override { return {switch_flag("--json", json_, "Print one JSON object")}; }

  Outcome execute(Options& /*options*/) override {
    const Json report = Json::parse(text_from(rp_devices_report));
    if (json_) {
      print_json(report);
      return Outcome::kSuccess;
    }
    for (const Json& device : report.at("devices")) print_device(device);
    for (const Json& problem : report.at("problems")) print_line(problem.get<std::string>());
    std::vector<Row> versions{{"reprise", rp_version()}};
    for (const auto& part : report.at("versions").items()) {
      versions.push_back(
          {part.key(), part.value().is_null() ? "missing" : part.value().get<std::string>()});
    }
    print_line("versions:");
    print_table("<<", versions);
    for (const Json& part : report.at("missing")) print_missing(part);
    return Outcome::kSuccess;
  }

 private:
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> devices_command() { return std::make_unique<Devices>(); }

}  // namespace reprise::cli
