#include "engine/generation/config_file.h"

#include <cmath>
#include <filesystem>

#include "runtime/files/files.h"
#include "runtime/support/error.h"

namespace reprise {
namespace {

Json parse_object(std::string_view contents) {
  // Python's json module writes these, though JSON has no such values.
  std::string strict(contents);
  using Spelling = std::pair<std::string_view, std::string_view>;
  for (const auto& [word, value] :
       {Spelling("-Infinity", "-1e300"), Spelling("Infinity", "null"), Spelling("NaN", "null")}) {
    for (size_t at = 0; (at = strict.find(word, at)) != std::string::npos;)
      strict.replace(at, word.size(), value);
  }
  try {
    Json root = Json::parse(strict);
    require(root.is_object(), Status::kInvalidModel, "it is not a JSON object");
    return root;
  } catch (const Json::exception& error) {
    fail(Status::kInvalidModel, "{}", error.what());
  }
}

}  // namespace

Json read_config_file(const std::string& path) {
  // A link to nothing, as in a copy of the Hub's cache, is an error and not an absence.
  std::error_code unreadable;
  if (!std::filesystem::exists(std::filesystem::symlink_status(path, unreadable))) return nullptr;
  return parse_file(path, parse_object);
}

const Json& member(const Json& object, const char* key) {
  static const Json kNull;
  const auto found = object.find(key);
  return found == object.end() ? kNull : *found;
}

int32_t whole_number(const Json& value, const char* key) {
  const double number = value.is_number() ? value.get<double>() : -1;
  require(number >= 0 && number == std::floor(number), Status::kInvalidModel,
          "'{}' must be a whole number, 0 or more", key);
  return static_cast<int32_t>(std::min<double>(number, INT32_MAX));
}

void read_token(const Json& object, const char* key, std::optional<int32_t>& token) {
  const Json& value = member(object, key);
  if (value.empty() || value == -1) return;
  token = whole_number(value.is_array() && value.size() == 1 ? value[0] : value, key);
}

}  // namespace reprise
