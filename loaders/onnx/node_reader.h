#pragma once

#include "loaders/onnx/model.h"
#include "runtime/support/error.h"

namespace reprise {

/// Checked access to what a node says by itself, which is all that is known at load.
class NodeReader {
 public:
  explicit NodeReader(const Node& node) : node(node) {}

  bool has_input(size_t index) const {
    return index < node.inputs.size() && !node.inputs[index].empty();
  }
  bool wants_output(size_t index) const {
    return index < node.outputs.size() && !node.outputs[index].empty();
  }

  bool has(std::string_view name) const { return node.attributes.contains(name); }
  /// Fails if the attribute is of another type, or is missing with no fallback. An empty list
  /// stands for the fallback too.
  template <class T>
  T attribute(std::string_view name, std::optional<T> fallback = {}) const {
    const auto found = node.attributes.find(name);
    if (found == node.attributes.end()) {
      if (!fallback) fail(Status::kInvalidModel, "the attribute '{}' is missing", name);
      return *fallback;
    }
    const T* value = std::get_if<T>(&found->second);
    if (value == nullptr)
      fail(Status::kInvalidModel, "the attribute '{}' is of the wrong type", name);
    if constexpr (std::ranges::range<T> && !std::is_same_v<T, std::string>) {
      if (fallback && value->empty()) return *fallback;
    }
    return *value;
  }
  int64_t integer(std::string_view name, std::optional<int64_t> fallback = {}) const;
  /// A count, from 1 to INT32_MAX.
  int64_t positive(std::string_view name, std::optional<int64_t> fallback = {}) const;
  double real(std::string_view name, std::optional<double> fallback = {}) const;
  bool flag(std::string_view name, bool fallback = false) const;
  /// One of `choices`, which the file may spell in any case. The first is the default, which an
  /// empty string also stands for.
  std::string choice(std::string_view name, const std::vector<std::string>& choices) const;
  /// An element type. Nothing if it is left out or 0.
  std::optional<DType> dtype(std::string_view name) const;

  // These fail with kUnsupported.
  void refuse_input(size_t index, std::string_view name) const;
  void refuse_output(size_t index, std::string_view name) const;
  void refuse_flag(std::string_view name) const;
  /// For operators that gain attributes without a new version.
  void refuse_attributes_except(const std::vector<std::string_view>& known) const;

  const Node& node;
};

/// Whether two names differ in case at most.
bool is_same_word(std::string_view a, std::string_view b);

/// Fails with kInvalidModel unless `condition` holds.
template <class... Args>
void expect(bool condition, std::string_view pattern, const Args&... arguments) {
  require(condition, Status::kInvalidModel, pattern, arguments...);
}

}  // namespace reprise
