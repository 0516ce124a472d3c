#include "loaders/tensor_file/datum.h"

#include <google/protobuf/io/coded_stream.h>

#include <climits>
#include <map>

#include "loaders/tensor_file/formats.h"
#include "runtime/error.h"
#include "runtime/files.h"

namespace reprise {
namespace {

using Kind = Datum::Kind;
using Stream = google::protobuf::io::CodedInputStream;
constexpr Status kInvalid = Status::kInvalidArgument;

/// The fields of a message of onnx-data.proto, by number.
struct Message {
  // SequenceProto and OptionalProto share these.
  static constexpr int kTensors = 3, kSequences = 5, kMaps = 6;
  // MapProto has these.
  static constexpr int kIntegerKeys = 3, kStringKeys = 4, kValues = 5;

  explicit Message(std::string_view bytes) {
    constexpr uint32_t kVarint = 0;
    constexpr uint32_t kDelimited = 2;
    require(bytes.size() <= INT_MAX, kInvalid, "it is over protobuf's limit of 2 GB");
    Stream stream(reinterpret_cast<const uint8_t*>(bytes.data()), static_cast<int>(bytes.size()));
    while (stream.CurrentPosition() < std::ssize(bytes)) {
      const uint32_t tag = stream.ReadTag();
      uint64_t number = 0;
      const bool is_read = tag >= 8 && stream.ReadVarint64(&number);
      const size_t at = stream.CurrentPosition();
      const bool is_part = tag % 8 == kDelimited && number <= bytes.size() - at;
      require(is_read && (is_part || tag % 8 == kVarint), kInvalid,
              "it is not a whole ONNX sequence, map or optional");
      if (is_part) {
        parts[tag / 8].push_back(bytes.substr(at, number));
        stream.Skip(static_cast<int>(number));
      } else {
        integers[tag / 8].push_back(static_cast<int64_t>(number));
      }
    }
  }

  std::map<uint32_t, std::vector<std::string_view>> parts;
  std::map<uint32_t, Dims> integers;
};

/// One-element tensors as one of this shape.
Tensor gathered(const std::vector<Tensor>& scalars, const Dims& shape) {
  bool has_strings = false;
  DType dtype = scalars.empty() ? DType::kFloat32 : scalars[0].dtype();
  for (const Tensor& scalar : scalars) {
    require(scalar.count() == 1, kInvalid, "a map's values must be scalars");
    has_strings |= scalar.dtype() == DType::kString;
    if (scalar.dtype() != dtype) dtype = DType::kFloat64;
  }
  require(!has_strings || dtype == DType::kString, kInvalid, "a map mixes strings and numbers");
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

Datum read_datum_file(const std::string& path, Kind kind, bool is_optional) {
  const bool is_message = path.ends_with(".pb") && (is_optional || kind != Kind::kTensor);
  if (!is_message && !(kind == Kind::kSequence && path.ends_with(".json")))
    return from_named_tensors(read_tensor_file(path), kind);
  return parse_file(path, [&](std::string_view bytes) {
    return is_message ? parse_datum(bytes, path, kind, is_optional)
                      : Datum{kind, parse_json_sequence(bytes)};
  });
}

}  // namespace reprise
