// Flags as plain data, so that only main.cpp compiles the argument parser.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace reprise::cli {

struct Flag {
  std::string name;        // "--name", or "NAME" for a positional argument
  std::string value_name;  // empty for a switch
  std::string help;
  std::function<void(const std::string&)> store;
  bool repeats = false;
  bool required = false;
};
using Flags = std::vector<Flag>;

Flag switch_flag(const char* name, bool& target, const char* help);
Flag text_flag(const char* name, const char* value_name, std::optional<std::string>& target,
               const char* help);
Flag list_flag(const char* name, const char* value_name, std::vector<std::string>& target,
               const char* help);
Flag number_flag(const char* name, const char* value_name, std::optional<double>& target,
                 double most, const char* help);
Flag count_flag(const char* name, int& target, const char* help);
Flag whole_flag(const char* name, std::optional<uint64_t>& target, uint64_t least, uint64_t most,
                const char* help);
Flag model_argument(std::string& target);
Flag required(Flag flag);

/// A whole number from `least` to 1024.
int parse_count(const std::string& word, int least);
uint64_t parse_whole(const std::string& word, uint64_t least, uint64_t most);

Flags operator+(Flags first, const Flags& second);

}  // namespace reprise::cli
