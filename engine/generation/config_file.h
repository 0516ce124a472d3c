// Checked access to the JSON files beside a decoder.
#pragma once

#include <nlohmann/json.hpp>
#include <optional>

namespace reprise {

using Json = nlohmann::json;

/// An object, or null if the folder has no such file.
Json read_config_file(const std::string& path);

/// Null where the key is missing.
const Json& member(const Json& object, const char* key);

/// From 0 to INT32_MAX, which also stands for any more, as files write "no limit". It may be
/// written as a float. `key` is for the message.
int32_t whole_number(const Json& value, const char* key);

/// From the first of the keys that has a value: architectures spell the same setting differently.
template <class T>
void read_number(const Json& object, std::initializer_list<const char*> keys,
                 std::optional<T>& number) {
  for (const char* key : keys) {
    const Json& value = member(object, key);
    // Some configurations write "none" as -1, and a size that differs by layer as a list.
    if (value.is_null() || value == -1 || value.is_array()) continue;
    number = whole_number(value, key);
    return;
  }
}

/// transformers also takes a list of one.
void read_token(const Json& object, const char* key, std::optional<int32_t>& token);

}  // namespace reprise
