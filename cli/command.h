// A new command is a file in commands/, a line here, and a line in main.cpp's list.
#pragma once

#include <memory>

#include "cli/flags.h"
#include "cli/library.h"

namespace reprise::cli {

/// The values are exit statuses.
enum class Outcome { kSuccess, kResultsDiffer, kRefused };

class Command {
 public:
  virtual ~Command() = default;
  virtual const char* name() const = 0;
  virtual const char* summary() const = 0;
  /// Its own flags, which store into this object.
  virtual Flags flags() = 0;
  /// `options` holds the flags that every command takes.
  virtual Outcome execute(Options& options) = 0;
};

std::unique_ptr<Command> run_command();
std::unique_ptr<Command> generate_command();
std::unique_ptr<Command> test_command();
std::unique_ptr<Command> verify_command();
std::unique_ptr<Command> bench_command();
std::unique_ptr<Command> inspect_command();
std::unique_ptr<Command> tune_command();
std::unique_ptr<Command> devices_command();

}  // namespace reprise::cli
