#include "loaders/onnx/node_reader.h"

#include <algorithm>
#include <locale>

#include "loaders/onnx/tensor_proto.h"

namespace reprise {

bool is_same_word(std::string_view a, std::string_view b) {
  const auto lower = [](char c) { return std::tolower(c, std::locale::classic()); };
  return std::ranges::equal(a, b, {}, lower, lower);
}

int64_t NodeReader::integer(std::string_view name, std::optional<int64_t> fallback) const {
  return attribute(name, fallback);
}

int64_t NodeReader::positive(std::string_view name, std::optional<int64_t> fallback) const {
  const int64_t value = integer(name, fallback);
  expect(value > 0 && value <= INT32_MAX, "the attribute '{}' must be from 1 to {}, not {}", name,
         INT32_MAX, value);
  return value;
}

double NodeReader::real(std::string_view name, std::optional<double> fallback) const {
  return attribute(name, fallback);
}

bool NodeReader::flag(std::string_view name, bool fallback) const {
  const int64_t value = integer(name, fallback ? 1 : 0);
  expect(value == 0 || value == 1, "the attribute '{}' must be 0 or 1, not {}", name, value);
  return value == 1;
}

std::string NodeReader::choice(std::string_view name,
                               const std::vector<std::string>& choices) const {
  const auto given = attribute<std::string>(name, "");
  for (const std::string& known : choices) {
    if (given.empty() || is_same_word(given, known)) return known;
  }
  fail(Status::kInvalidModel, "the attribute '{}' is '{}', which is none of {}", name, given,
       choices);
}

std::optional<DType> NodeReader::dtype(std::string_view name) const {
  const int64_t code = integer(name, 0);
  return code == 0 ? std::nullopt : std::optional(dtype_from_onnx(code));
}

void NodeReader::refuse_input(size_t index, std::string_view name) const {
  require(!has_input(index), Status::kUnsupported, "the input '{}' is not supported", name);
}

void NodeReader::refuse_output(size_t index, std::string_view name) const {
  require(!wants_output(index), Status::kUnsupported, "the output '{}' is not supported", name);
}

void NodeReader::refuse_flag(std::string_view name) const {
  require(!flag(name), Status::kUnsupported, "the attribute '{}' is supported only as 0", name);
}

void NodeReader::refuse_attributes_except(const std::vector<std::string_view>& known) const {
  for (const auto& [name, value] : node.attributes) {
    require(name.starts_with("__") || std::ranges::count(known, name) > 0, Status::kUnsupported,
            "the attribute '{}' is not supported", name);
  }
}

}  // namespace reprise
