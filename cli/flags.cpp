#include "cli/flags.h"

#include <charconv>

#include "runtime/support/error.h"

namespace reprise::cli {
namespace {

template <class Number>
Number parse_number(std::string_view word, Number least, Number most) {
  Number number{};
  const auto [end, error] = std::from_chars(word.begin(), word.end(), number);
  require(error == std::errc() && end == word.end() && number >= least && number <= most,
          Status::kInvalidArgument, "'{}' is not a {}number from {} to {}", word,
          std::is_integral_v<Number> ? "whole " : "", least, most);
  return number;
}

}  // namespace

Flag switch_flag(const char* name, bool& target, const char* help) {
  return {name, "", help, [&target](const std::string&) { target = true; }};
}

Flag text_flag(const char* name, const char* value_name, std::optional<std::string>& target,
               const char* help) {
  return {name, value_name, help, [&target](const std::string& word) { target = word; }};
}

Flag list_flag(const char* name, const char* value_name, std::vector<std::string>& target,
               const char* help) {
  const auto store = [&target](const std::string& word) { target.push_back(word); };
  return {.name = name, .value_name = value_name, .help = help, .store = store, .repeats = true};
}

Flag number_flag(const char* name, const char* value_name, std::optional<double>& target,
                 double most, const char* help) {
  return {name, value_name, help,
          [=, &target](const std::string& word) { target = parse_number(word, 0.0, most); }};
}

Flag count_flag(const char* name, int& target, const char* help) {
  return {name, "N", help, [&target](const std::string& word) { target = parse_count(word, 1); }};
}

Flag whole_flag(const char* name, std::optional<uint64_t>& target, uint64_t least, uint64_t most,
                const char* help) {
  return {name, "N", help,
          [=, &target](const std::string& word) { target = parse_whole(word, least, most); }};
}

Flag model_argument(std::string& target) {
  return required(
      {"MODEL", "FILE", "An ONNX file", [&target](const std::string& word) { target = word; }});
}

Flag required(Flag flag) {
  flag.required = true;
  return flag;
}

int parse_count(const std::string& word, int least) { return parse_number(word, least, 1024); }

uint64_t parse_whole(const std::string& word, uint64_t least, uint64_t most) {
  return parse_number(word, least, most);
}

Flags operator+(Flags first, const Flags& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

}  // namespace reprise::cli
