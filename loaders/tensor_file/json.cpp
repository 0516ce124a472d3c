#include <algorithm>
#include <array>
#include <limits>
#include <nlohmann/json.hpp>
#include <optional>
#include <set>

#include "loaders/marked_text.h"
#include "loaders/tensor_file/formats.h"
#include "runtime/support/error.h"

namespace reprise {
namespace {

using Json = nlohmann::json;
constexpr Status kInvalid = Status::kInvalidArgument;

struct SpecialFloat {
  std::string_view word;
  double value;
};
constexpr std::array<SpecialFloat, 3> kSpecialFloats = {{
    {"NaN", std::numeric_limits<double>::quiet_NaN()},
    {"Infinity", std::numeric_limits<double>::infinity()},
    {"-Infinity", -std::numeric_limits<double>::infinity()},
}};

std::optional<double> float_spelled(std::string_view spelling) {
  for (const auto& [word, number] : kSpecialFloats) {
    if (spelling == word) return number;
  }
  return std::nullopt;
}

/// Python writes NaN and Infinity bare, which JSON does not allow. They become strings that start
/// with a zero byte, as no string of a tensor does.
std::string with_special_floats_quoted(std::string_view source) {
  std::string quoted;
  bool in_string = false;
  while (!source.empty()) {
    const auto* special = std::ranges::find_if(kSpecialFloats, [&](const SpecialFloat& candidate) {
      return !in_string && source.starts_with(candidate.word);
    });
    std::string_view step = source.substr(0, in_string && source[0] == '\\' ? 2 : 1);
    if (special != kSpecialFloats.end()) {
      step = special->word;
      quoted += text(R"("\u0000{}")", step);
    } else {
      quoted += step;
      in_string ^= step == "\"";
    }
    source.remove_prefix(step.size());
  }
  return quoted;
}

Json parse_document(std::string_view bytes) {
  const std::string source = with_special_floats_quoted(as_utf8(bytes));
  // The parser would take a zero byte for the end of the file.
  require(source.find('\0') == std::string::npos, kInvalid,
          "it is not JSON text, nor an .npy, .npz or ONNX tensor file");
  std::set<std::string> names;
  const auto check = [&](int depth, Json::parse_event_t event, const Json& parsed) {
    require(depth <= static_cast<int>(kMaxFileRank), kInvalid, "it nests more than {} deep",
            kMaxFileRank);
    if (event == Json::parse_event_t::key && depth == 1) {
      const auto name = parsed.get<std::string>();
      require(names.insert(name).second, kInvalid, "it names '{}' twice", name);
    }
    return true;
  };
  try {
    return Json::parse(source, check, true, /*ignore_comments=*/true);
  } catch (const Json::exception& error) {
    const std::string_view message = error.what();
    fail(kInvalid, "it is not valid JSON: {}", message.substr(message.find(' ') + 1, 200));
  }
}

/// The elements of nested arrays, in row-major order.
class Elements {
 public:
  explicit Elements(const Json& root) {
    for (const Json* level = &root; level->is_array(); level = &level->front()) {
      shape_.push_back(std::ssize(*level));
      if (level->empty()) break;
    }
    collect(root);
  }

  Tensor to_tensor() const {
    if (all([](const Json& value) { return value.is_boolean(); })) return as<bool>(DType::kBool);
    if (all(is_text)) return Tensor::from_strings(shape_, {values_.begin(), values_.end()});
    if (all(fits_int64)) return as<int64_t>(DType::kInt64);
    if (all([](const Json& value) { return value.is_number_unsigned(); })) {
      return as<uint64_t>(DType::kUInt64);
    }
    return as<double>(DType::kFloat64);
  }

 private:
  static bool fits_int64(const Json& value) {
    return value.is_number_unsigned() ? value.get<uint64_t>() <= INT64_MAX
                                      : value.is_number_integer();
  }

  static std::optional<double> special_float(const Json& value) {
    if (!value.is_string()) return std::nullopt;
    const std::string_view word = value.get_ref<const std::string&>();
    return float_spelled(word.substr(word.starts_with('\0') ? 1 : 0));
  }

  static bool is_text(const Json& value) {
    return value.is_string() &&
           !(value.get_ref<const std::string&>().starts_with('\0') && special_float(value));
  }

  static bool is_numeric(const Json& value) {
    return value.is_number() || value.is_boolean() || special_float(value);
  }

  bool all(bool (*test)(const Json&)) const { return std::ranges::all_of(values_, test); }

  template <class T>
  Tensor as(DType dtype) const {
    Tensor tensor(dtype, shape_);
    for (int64_t index = 0; const Json& value : values_) {
      if (!is_numeric(value)) {
        fail(kInvalid, "the entry at {} is {}, not a number", position(index),
             value.dump(-1, ' ', true).substr(0, 40));
      }
      tensor.data_as<T>()[index++] = value.is_boolean()  ? T(value.get<bool>())
                                     : value.is_string() ? T(special_float(value).value())
                                                         : value.get<T>();
    }
    return tensor;
  }

  Dims position(int64_t index) const {
    Dims at = dense_strides(shape_);
    for (size_t axis = 0; axis < at.size(); ++axis) at[axis] = index / at[axis] % shape_[axis];
    return at;
  }

  void collect(const Json& node) {
    if (index_.size() == shape_.size()) {
      values_.push_back(node);
      return;
    }
    const int64_t length = shape_[index_.size()];
    require(node.is_array() && std::ssize(node) == length, kInvalid,
            "the array is ragged: the entry at {} should be a list of {}, like the first", index_,
            length);
    index_.push_back(0);
    for (const Json& child : node) {
      collect(child);
      ++index_.back();
    }
    index_.pop_back();
  }

  Dims shape_;
  Dims index_;
  std::vector<Json> values_;
};

}  // namespace

Tensor with_words_as_floats(const Tensor& tensor) {
  if (tensor.dtype() != DType::kString) return tensor;
  std::vector<double> numbers(tensor.count());
  for (int64_t index = 0; double& number : numbers) {
    const std::optional<double> spelled = float_spelled(tensor.string_at(index++));
    if (!spelled) return tensor;
    number = *spelled;
  }
  return Tensor::from_doubles(DType::kFloat64, tensor.shape(), numbers);
}

std::vector<NamedTensor> parse_json_tensors(std::string_view bytes) {
  const Json document = parse_document(bytes);
  if (!document.is_object()) return {{"", Elements(document).to_tensor()}};
  std::vector<NamedTensor> tensors;
  for (const auto& entry : document.items()) {
    tensors.push_back({entry.key(), with_context(text("'{}'", entry.key()), [&] {
                         return Elements(entry.value()).to_tensor();
                       })});
  }
  require(!tensors.empty(), kInvalid, "the object holds no tensors");
  return tensors;
}

std::vector<Tensor> parse_json_sequence(std::string_view bytes) {
  const Json document = parse_document(bytes);
  require(document.is_array(), kInvalid, "a sequence must be an array");
  std::vector<Tensor> items;
  for (const Json& item : document) {
    items.push_back(
        with_context(text("item {}", items.size()), [&] { return Elements(item).to_tensor(); }));
  }
  return items;
}

}  // namespace reprise
