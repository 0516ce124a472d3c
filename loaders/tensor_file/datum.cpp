#include "loaders/tensor_file/datum.h"

#include <algorithm>
#include <climits>

#include "loaders/onnx/wire_message.h"
#include "loaders/tensor_file/formats.h"
#include "runtime/files/files.h"
#include "runtime/support/error.h"
#include "runtime/tensors/elements.h"

namespace reprise {
namespace {

using Kind = Datum::Kind;
constexpr Status kInvalid = Status::kInvalidArgument;

/// A message of onnx-data.proto.
struct Message : WireMessage {
  // SequenceProto and OptionalProto share these.
  static constexpr int kTensors = 3, kSequences = 5, kMaps = 6;
  // MapProto has these.
  static constexpr int kIntegerKeys = 3, kStringKeys = 4, kValues = 5;

  explicit Message(std::string_view bytes) : WireMessage(bytes) {
    require(bytes.size() <= INT_MAX, kInvalid, "it is over protobuf's limit of 2 GB");
    require(is_whole, kInvalid, "it is not a whole ONNX sequence, map or optional");
  }
};

/// One-element tensors as one of this shape.
Tensor gathered(std::vector<Tensor> scalars, const Dims& shape) {
  if (std::ranges::any_of(scalars, [](const Tensor& x) { return x.dtype() != DType::kString; })) {
    for (Tensor& scalar : scalars) scalar = with_words_as_floats(scalar);
  }
  bool has_strings = false;
  DType dtype = scalars.empty() ? DType::kFloat32 : scalars[0].dtype();
  for (const Tensor& scalar : scalars) {
    require(scalar.count() == 1, kInvalid, "a map's values must be scalars");
    has_strings |= scalar.dtype() == DType::kString;
    if (scalar.dtype() != dtype) dtype = DType::kFloat64;
  }
  if (has_strings && dtype != DType::kString) {
    fail(kInvalid, "a map mixes numbers with strings, such as {}",
         element_text(*std::ranges::find(scalars, DType::kString, &Tensor::dtype), 0));
  }
  std::vector<std::string> strings;
  std::vector<double> reals;
  Dims integers;
  for (const Tensor& scalar : scalars) {
    if (has_strings) strings.emplace_back(scalar.string_at(0));
    reals.push_back(scalar.double_at(0));
    integers.push_back(scalar.integer_at(0));
  }
  if (has_strings) return Tensor::from_strings(shape, std::move(strings));
  return is_float(dtype) ? Tensor::from_doubles(dtype, shape, reals)
                         : Tensor::from_integers(dtype, shape, integers);
}

class ProtoReader {
 public:
  explicit ProtoReader(const std::string& path) : folder_(path.substr(0, path.rfind('/') + 1)) {}

  Datum optional(Message message) const {
    for (const Tensor& tensor : tensors(message)) return {Kind::kTensor, {tensor}};
    for (const std::string_view part : message.parts[Message::kSequences])
      return sequence(Message(part));
    for (const std::string_view part : message.parts[Message::kMaps]) return maps({part}, false);
    return {};
  }

  Datum sequence(Message message) const {
    if (message.parts.contains(Message::kMaps)) return maps(message.parts[Message::kMaps], true);
    return {Kind::kSequence, tensors(message)};
  }

  Datum maps(const std::vector<std::string_view>& all, bool as_rows) const {
    Message first(all[0]);
    const Dims& integers = first.integers[Message::kIntegerKeys];
    const std::vector<std::string_view>& strings = first.parts[Message::kStringKeys];
    const Tensor keys =
        strings.empty()
            ? Tensor::from_integers(DType::kInt64, {std::ssize(integers)}, integers)
            : Tensor::from_strings({std::ssize(strings)}, {strings.begin(), strings.end()});
    std::vector<Tensor> values;
    for (const std::string_view bytes : all) {
      Message map(bytes);
      require(map.integers[Message::kIntegerKeys] == integers &&
                  map.parts[Message::kStringKeys] == strings,
              kInvalid, "its maps must have the same keys, in the same order");
      for (const std::string_view part : map.parts[Message::kValues]) {
        Message row(part);
        for (const Tensor& value : tensors(row)) values.push_back(value);
      }
    }
    const Dims shape = as_rows ? Dims{std::ssize(all), keys.count()} : keys.shape();
    return {Kind::kMap, {keys, gathered(values, shape)}};
  }

 private:
  std::vector<Tensor> tensors(Message& message) const {
    std::vector<Tensor> all;
    for (const std::string_view part : message.parts[Message::kTensors])
      all.push_back(parse_tensor_proto(part, folder_).tensor);
    return all;
  }

  std::string folder_;
};

Datum from_named_tensors(const std::vector<NamedTensor>& all, Kind kind) {
  std::vector<std::string> names;
  std::vector<Tensor> tensors;
  for (const auto& [name, tensor] : all) {
    names.push_back(name);
    tensors.push_back(tensor);
  }
  if (kind != Kind::kMap) return {kind, tensors};
  const Dims shape{std::ssize(names)};
  return {kind, {Tensor::from_strings(shape, names), gathered(tensors, shape)}};
}

Datum parse_datum(std::string_view bytes, const std::string& path, Kind kind, bool is_optional) {
  const ProtoReader reader(path);
  if (is_optional) return reader.optional(Message(bytes));
  Message message(bytes);
  // A MapProto has its values where a SequenceProto would have sequences.
  if (kind == Kind::kMap && message.parts.contains(Message::kValues))
    return reader.maps({bytes}, false);
  return reader.sequence(message);
}

}  // namespace

std::vector<NamedTensor> Datum::parts(const std::string& name) const {
  std::vector<NamedTensor> all;
  for (const Tensor& tensor : tensors) {
    const std::string suffix = kind == Kind::kTensor     ? ""
                               : kind == Kind::kSequence ? text(".{}", all.size())
                               : all.empty()             ? ".keys"
                                                         : ".values";
    all.push_back({name + suffix, tensor});
  }
  return all;
}

const char* to_string(Kind kind) {
  switch (kind) {
    case Kind::kTensor: return "a tensor";
    case Kind::kSequence: return "a sequence";
    case Kind::kMap: return "a map";
    case Kind::kEmpty: break;
  }
  return "an empty optional";
}

StoredNames read_stored_names(const std::string& path) {
  constexpr int kTensorName = 8;
  constexpr int kContainerName = 1;
  return parse_file(path, [](std::string_view bytes) {
    const WireMessage message(bytes);
    return StoredNames{std::string(message.string(kTensorName)),
                       std::string(message.string(kContainerName))};
  });
}

Datum read_datum_file(const std::string& path, Kind kind, bool is_optional) {
  std::optional<Datum> whole =
      parse_file(path, [&](std::string_view bytes) -> std::optional<Datum> {
        if (has_extension(path, ".pb") && (is_optional || kind != Kind::kTensor))
          return parse_datum(bytes, path, kind, is_optional);
        if (kind == Kind::kSequence && !bytes.empty() && format_of(bytes, path) == Format::kJson)
          return Datum{kind, parse_json_sequence(bytes)};
        return std::nullopt;
      });
  if (whole) return *std::move(whole);
  const std::vector<NamedTensor> tensors = read_tensor_file(path);
  return with_context(path, [&] { return from_named_tensors(tensors, kind); });
}

}  // namespace reprise
