// The format is described in numpy.lib.format.
#include <algorithm>
#include <charconv>

#include "loaders/tensor_file/byte_reader.h"
#include "loaders/tensor_file/formats.h"
#include "runtime/files/files.h"
#include "runtime/support/unicode.h"

namespace reprise {
namespace {

constexpr Status kInvalid = Status::kInvalidArgument;

/// NumPy's kind and size, such as f4.
std::string type_code(DType dtype) {
  const char integer_kind = is_unsigned(dtype) ? 'u' : 'i';
  const char number_kind = is_float(dtype) ? 'f' : integer_kind;
  return text("{}{}", dtype == DType::kBool ? 'b' : number_kind, size_of(dtype));
}

std::string_view trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(' '), text.size()));
  return text.substr(0, text.find_last_not_of(' ') + 1);
}

/// The header is a Python dictionary. This returns it from the start of the key's value.
std::string_view value_of(std::string_view header, std::string_view key) {
  const size_t at = header.find(key);
  const size_t colon = header.find(':', at);
  require(colon != std::string_view::npos, kInvalid, "its header has no '{}'", key);
  return trimmed(header.substr(colon + 1));
}

struct Element {
  DType dtype;
  bool big_endian;
  // A string is a fixed number of bytes or of UTF-32 codes, filled up with zeros.
  DType character = DType::kUInt8;
  int64_t length = 1;
};

Element parse_element(std::string_view value) {
  require(value.starts_with('\'') || value.starts_with('"'), kInvalid,
          "it holds records with fields, not plain numbers");
  const std::string_view whole = value.substr(1, value.find(value[0], 1) - 1);
  const std::string_view code = whole.substr(whole.find_first_of("<>|=") == 0 ? 1 : 0);
  for (int onnx_code = 0; onnx_code < static_cast<int>(DType::kBFloat16); ++onnx_code) {
    const auto dtype = dtype_from_code(onnx_code);
    if (dtype && dtype != DType::kString && type_code(*dtype) == code)
      return {*dtype, whole.starts_with('>')};
  }
  require(code != "O", kInvalid, "it holds pickled objects; save strings with astype(str)");
  if (int32_t length = 0; (code.starts_with('U') || code.starts_with('S')) &&
                          std::from_chars(code.begin() + 1, code.end(), length).ptr == code.end() &&
                          length > 0) {
    return {DType::kString, whole.starts_with('>'), code[0] == 'U' ? DType::kUInt32 : DType::kUInt8,
            length};
  }
  fail(kInvalid, "its dtype '{}' is not bool, a string, an integer or a float of up to 64 bits",
       whole.substr(0, 20));
}

Dims parse_shape(std::string_view value) {
  const size_t close = value.find(')');
  require(value.starts_with('(') && close != std::string_view::npos, kInvalid,
          "its shape is not a tuple");
  Dims shape;
  for (const std::string& part : split(trimmed(value.substr(1, close - 1)), ',')) {
    std::string_view digits = trimmed(part);
    if (digits.ends_with('L')) digits.remove_suffix(1);  // as Python 2 wrote it
    const auto [end, error] = std::from_chars(digits.begin(), digits.end(), shape.emplace_back());
    require(error == std::errc() && end == digits.end(), kInvalid,
            "'{}' in its shape is not a size", digits.substr(0, 30));
    require(shape.size() <= kMaxFileRank, kInvalid, "it has more than {} axes", kMaxFileRank);
  }
  return shape;
}

void copy_from_fortran_order(const char* from, const Tensor& to) {
  const Dims& shape = to.shape();
  const Dims strides = dense_strides(shape);
  const int64_t width = size_of(to.dtype());
  Dims index(shape.size());
  for (int64_t left = to.count(), offset = 0; left > 0; --left, from += width) {
    std::memcpy(to.data() + offset * width, from, width);
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      offset += strides[axis];
      if (++index[axis] < shape[axis]) break;
      offset -= strides[axis] * shape[axis];
      index[axis] = 0;
    }
  }
}

void normalise_elements(const Tensor& tensor, bool big_endian) {
  const int64_t width = size_of(tensor.dtype());
  std::byte* const end = tensor.data() + tensor.bytes();
  if (big_endian) {
    for (std::byte* at = tensor.data(); at != end; at += width) std::reverse(at, at + width);
  }
  if (tensor.dtype() == DType::kBool) {
    for (std::byte* at = tensor.data(); at != end; ++at) *at = std::min(*at, std::byte{1});
  }
}

Tensor parse_numbers(std::string_view data, DType dtype, const Dims& shape, bool big_endian,
                     bool fortran_order) {
  const size_t needed = element_count(shape) * size_of(dtype);
  require(data.size() == needed, kInvalid, "{} {} needs {} bytes of data, but there are {}", dtype,
          shape, needed, data.size());
  Tensor tensor(dtype, shape);
  if (fortran_order) {
    copy_from_fortran_order(data.data(), tensor);
  } else {
    std::ranges::copy(data, tensor.data_as<char>());
  }
  normalise_elements(tensor, big_endian);
  return tensor;
}

Tensor parse_strings(std::string_view data, const Element& element, const Dims& shape,
                     bool fortran_order) {
  const int64_t count = element_count(shape);
  const Tensor characters =
      parse_numbers(data, element.character, {count, element.length}, element.big_endian, false);
  std::vector<std::string> strings;
  for (int64_t at = 0; at < characters.count(); at += element.length) {
    const size_t length = element.length;
    std::string padded = element.character == DType::kUInt8
                             ? std::string(characters.data_as<char>() + at, length)
                             : to_utf8({characters.data_as<char32_t>() + at, length});
    strings.push_back(padded.erase(padded.find_last_not_of('\0') + 1));
  }
  Tensor tensor = Tensor::from_strings(shape, std::move(strings));
  if (fortran_order) {
    const std::string pointers(tensor.data_as<char>(), tensor.bytes());
    copy_from_fortran_order(pointers.data(), tensor);
  }
  return tensor;
}

/// A tensor as NumPy stores it.
struct Stored {
  std::string type;
  Tensor data;
};

Stored stored_numbers(const Tensor& tensor) {
  const DType dtype = numpy_dtype(tensor.dtype());
  Stored stored{(size_of(dtype) == 1 ? '|' : '<') + type_code(dtype), tensor};
  if (dtype != tensor.dtype()) {
    std::vector<double> values(tensor.count());
    for (int64_t index = 0; double& value : values) value = tensor.double_at(index++);
    stored.data = Tensor::from_doubles(dtype, tensor.shape(), values);
  }
  return stored;
}

Stored stored_strings(const Tensor& tensor) {
  std::vector<std::u32string> strings(tensor.count());
  int64_t length = 1;
  for (int64_t index = 0; std::u32string& string : strings) {
    string = from_utf8(tensor.string_at(index++));
    length = std::max<int64_t>(length, std::ssize(string));
  }
  const Tensor characters(DType::kUInt32, {tensor.count(), length});
  for (auto* next = characters.data_as<char32_t>(); std::u32string& string : strings) {
    string.resize(length);
    next = std::ranges::copy(string, next).out;
  }
  return {text("<U{}", length), characters};
}

}  // namespace

Tensor parse_npy(std::string_view bytes) {
  require(bytes.starts_with(kNpyMagic), kInvalid, "it does not start as an .npy file does");
  ByteReader reader(bytes, kNpyMagic.size());
  const uint64_t version = reader.integer(1);
  require(version >= 1 && version <= 3, kInvalid, ".npy version {} is not 1, 2 or 3", version);
  reader.take(1);  // the minor version
  const std::string_view header = reader.take(reader.integer(version == 1 ? 2 : 4));

  const Element element = parse_element(value_of(header, "descr"));
  const Dims shape = parse_shape(value_of(header, "shape"));
  const std::string_view order = value_of(header, "fortran_order");
  require(order.starts_with("True") || order.starts_with("False"), kInvalid,
          "its fortran_order is neither True nor False");
  const bool fortran_order = order.starts_with("True");
  if (element.dtype == DType::kString)
    return parse_strings(reader.rest(), element, shape, fortran_order);
  return parse_numbers(reader.rest(), element.dtype, shape, element.big_endian, fortran_order);
}

DType numpy_dtype(DType dtype) {
  if (dtype < DType::kBFloat16) return dtype;
  if (is_float(dtype)) return DType::kFloat32;
  return is_unsigned(dtype) ? DType::kUInt8 : DType::kInt8;
}

void write_npy(const std::string& path, const Tensor& tensor) {
  const auto [type, stored] =
      tensor.dtype() == DType::kString ? stored_strings(tensor) : stored_numbers(tensor);
  const Dims& shape = tensor.shape();
  require(shape.size() <= kMaxFileRank, kInvalid, "{}: an .npy file holds at most {} axes", path,
          kMaxFileRank);
  std::string header = text("{{'descr': '{}', 'fortran_order': False, 'shape': ({}{}), }}", type,
                            join(shape), shape.size() == 1 ? "," : "");
  constexpr size_t kPreamble = kNpyMagic.size() + 4;
  constexpr size_t kAlignment = 64;
  header.append(kAlignment - 1 - (kPreamble + header.size()) % kAlignment, ' ').push_back('\n');

  std::string file(kNpyMagic);
  file += {1, 0, static_cast<char>(header.size() % 256), static_cast<char>(header.size() / 256)};
  file.append(header).append(stored.data_as<char>(), stored.bytes());
  write_file_atomically(path, file);
}

}  // namespace reprise
