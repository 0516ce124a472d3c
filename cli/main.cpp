#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <array>

#include "cli/command.h"
#include "cli/common_flags.h"
#include "cli/console.h"
#include "runtime/support/error.h"

namespace reprise::cli {
namespace {

void declare(CLI::App& parser, const Flag& flag) {
  if (flag.value_name.empty()) {
    parser.add_flag(flag.name)->description(flag.help)->disable_flag_override();
    return;
  }
  CLI::Option* option = parser.add_option(flag.name)->description(flag.help);
  option->type_name(flag.value_name)->required(flag.required);
  if (flag.repeats) option->take_all();
  if (flag.repeats && option->get_positional()) option->expected(1, -1)->allow_extra_args();
}

void store(const CLI::App& parser, const Flag& flag) {
  for (const std::string& word : parser.get_option(flag.name)->results()) {
    with_context(flag.name, [&] { flag.store(word); });
  }
}

Outcome parse_and_execute(int argc, char** argv) {
  const std::array commands = {run_command(),    generate_command(), test_command(),
                               verify_command(), bench_command(),    inspect_command(),
                               tune_command(),   devices_command()};
  const std::string version = text("infer {}", rp_version());
  Options options;
  const auto flags_of = [&](Command& command) { return command.flags() + common_flags(options); };

  CLI::App app("Runs ONNX models with Reprise.", "infer");
  app.footer("Exit status: 0 on success, 1 if results differ, 2 on a refusal or an error.");
  app.set_version_flag("--version", version);
  app.require_subcommand(0, 1);
  for (const auto& command : commands) {
    CLI::App& parser = *app.add_subcommand(command->name(), command->summary());
    parser.set_version_flag("--version", version);
    for (const Flag& flag : flags_of(*command)) declare(parser, flag);
  }
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    app.exit(request);
    return Outcome::kSuccess;
  } catch (const CLI::ParseError& error) {
    fail(Status::kInvalidArgument, "{}; see --help", error.what());
  }
  for (const auto& command : commands) {
    const CLI::App& parser = *app.get_subcommand(command->name());
    if (!parser.parsed()) continue;
    for (const Flag& flag : flags_of(*command)) store(parser, flag);
    return command->execute(options);
  }
  fail(Status::kInvalidArgument, "a command is needed\n{}", app.help());
}

}  // namespace
}  // namespace reprise::cli

int main(int argc, char** argv) {
  using namespace reprise::cli;
  Outcome outcome = Outcome::kRefused;
  try {
    show_library_log(RP_LOG_PROGRESS);
    outcome = parse_and_execute(argc, argv);
  } catch (const std::bad_alloc&) {
    print_remark("error", "out of host memory");
  } catch (const std::exception& error) {
    print_remark("error", error.what());
  }
  clear_progress();
  return static_cast<int>(outcome);
}
