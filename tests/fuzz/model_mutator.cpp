// Changes to a model that leave it well formed. Most changes to its bytes stop at the parser.
#include <algorithm>
#include <array>
#include <cstring>
#include <limits>

#include "onnx-ml.pb.h"
#include "tests/unit/dice.h"

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" size_t LLVMFuzzerMutate(uint8_t* bytes, size_t size, size_t capacity);

namespace reprise {
namespace {

class Mutator {
 public:
  explicit Mutator(Dice& dice) : dice_(dice) {}

  void change(onnx::ModelProto& model) {
    if (dice_.below(24) > 0 || model.opset_import().empty()) return change(*model.mutable_graph());
    any_of(*model.mutable_opset_import()).set_version(dice_.between(1, 28));
  }

 private:
  template <class List>
  auto any_of(List& list) -> decltype(list[0]) {
    return list[dice_.below(std::ssize(list))];
  }

  int64_t integer() {
    constexpr std::array<int64_t, 8> kEdges{INT64_MIN, INT32_MIN, 65,        1 << 16,
                                            INT32_MAX, 1LL << 32, 1LL << 62, INT64_MAX};
    return dice_.below(4) == 0 ? any_of(kEdges) : dice_.between(-4, 9);
  }

  float real() {
    using Limits = std::numeric_limits<float>;
    constexpr std::array kEdges{Limits::quiet_NaN(), Limits::infinity(), -Limits::infinity(),
                                Limits::max(),       Limits::min(),      1e10F};
    return dice_.below(3) == 0 ? any_of(kEdges) : static_cast<float>(dice_.between(-8, 8)) / 4;
  }

  /// Removes an item, adds one, or replaces one.
  template <class List, class Item>
  void edit(List& list, Item item) {
    const int how = dice_.below(5);
    if (how == 0 && !list.empty()) {
      list.erase(list.begin() + dice_.below(list.size()));
    } else {
      (how == 1 || list.empty() ? *list.Add() : any_of(list)) = std::move(item);
    }
  }

  void change(onnx::GraphProto& graph) {
    const int part = dice_.below(8);
    if (part < 2 && !graph.initializer().empty()) {
      change(any_of(*graph.mutable_initializer()));
    } else if (part == 2 && !graph.input().empty()) {
      retype(graph);
    } else if (part < 5 && !graph.input().empty()) {
      reshape(*any_of(*graph.mutable_input()).mutable_type());
    } else if (!graph.node().empty()) {
      change(any_of(*graph.mutable_node()), graph);
    }
  }

  /// All inputs of one dtype, since most operators want them to agree.
  void retype(onnx::GraphProto& graph) {
    const int from = any_of(graph.input()).type().tensor_type().elem_type();
    const int to = dice_.between(1, onnx::TensorProto::DataType_MAX);
    for (onnx::ValueInfoProto& input : *graph.mutable_input()) {
      if (input.type().has_tensor_type() && input.type().tensor_type().elem_type() == from)
        input.mutable_type()->mutable_tensor_type()->set_elem_type(to);
    }
  }

  void reshape(onnx::TypeProto& type) {
    onnx::TensorShapeProto::Dimension dim;
    dice_.below(4) == 0 ? dim.set_dim_param("n") : dim.set_dim_value(dice_.between(0, 5));
    edit(*type.mutable_tensor_type()->mutable_shape()->mutable_dim(), dim);
  }

  void change(onnx::TensorProto& tensor) {
    const bool is_float = tensor.data_type() == onnx::TensorProto::FLOAT;
    if (!is_float && tensor.data_type() != onnx::TensorProto::INT64)
      return change(*tensor.mutable_raw_data());
    const int width = is_float ? 4 : 8;
    if (dice_.below(3) == 0) edit(*tensor.mutable_dims(), dice_.between(0, 4));
    int64_t count = 1;
    for (const int64_t dim : tensor.dims())
      count = std::min<int64_t>(count * std::clamp<int64_t>(dim, 0, 256), 256);
    std::string& data = *tensor.mutable_raw_data();
    data.resize(count * width);
    if (count == 0) return;
    const auto put = [&](auto value) {
      std::memcpy(&data[dice_.below(count) * sizeof value], &value, sizeof value);
    };
    is_float ? put(real()) : put(integer());
  }

  void change(std::string& bytes) {
    if (bytes.empty()) return;
    LLVMFuzzerMutate(reinterpret_cast<uint8_t*>(bytes.data()), bytes.size(), bytes.size());
  }

  void change(onnx::AttributeProto& attribute) {
    using Kind = onnx::AttributeProto;
    switch (attribute.type()) {
      case Kind::INT: return attribute.set_i(integer());
      case Kind::INTS: return edit(*attribute.mutable_ints(), integer());
      case Kind::FLOAT: return attribute.set_f(real());
      case Kind::FLOATS: return edit(*attribute.mutable_floats(), real());
      case Kind::STRINGS: return edit(*attribute.mutable_strings(), "a");
      case Kind::TENSOR: return change(*attribute.mutable_t());
      case Kind::GRAPH: return change(*attribute.mutable_g());
      default: return change(*attribute.mutable_s());
    }
  }

  void change(onnx::NodeProto& node, const onnx::GraphProto& graph) {
    const int part = dice_.below(8);
    if (part < 6 && !node.attribute().empty()) return change(any_of(*node.mutable_attribute()));
    if (part == 6) return edit(*node.mutable_output(), dice_.below(2) == 0 ? "" : "spare");
    std::vector<std::string> names{""};
    for (const onnx::ValueInfoProto& input : graph.input()) names.push_back(input.name());
    for (const onnx::TensorProto& tensor : graph.initializer()) names.push_back(tensor.name());
    for (const onnx::NodeProto& earlier : graph.node()) {
      if (&earlier == &node) break;
      names.insert(names.end(), earlier.output().begin(), earlier.output().end());
    }
    edit(*node.mutable_input(), any_of(names));
  }

  Dice& dice_;
};

/// Feeds the first output of `graph` to `next`, whose other names get `prefix`.
void append(onnx::GraphProto& graph, onnx::GraphProto next, const std::string& prefix) {
  if (graph.output().empty() || next.input().empty()) return;
  const std::string joint = next.input(0).name();
  const auto rename = [&](std::string& name) {
    if (!name.empty()) name = name == joint ? graph.output(0).name() : prefix + name;
  };
  next.mutable_input()->DeleteSubrange(0, 1);
  for (onnx::NodeProto& node : *next.mutable_node()) {
    std::ranges::for_each(*node.mutable_input(), rename);
    std::ranges::for_each(*node.mutable_output(), rename);
  }
  for (onnx::TensorProto& tensor : *next.mutable_initializer()) rename(*tensor.mutable_name());
  for (auto* ports : {next.mutable_input(), next.mutable_output()}) {
    for (onnx::ValueInfoProto& port : *ports) rename(*port.mutable_name());
  }
  graph.clear_output();
  graph.MergeFrom(next);
}

bool parse(onnx::ModelProto& model, const uint8_t* bytes, size_t size) {
  return model.ParseFromArray(bytes, static_cast<int>(size)) && !model.graph().node().empty();
}

/// Returns its size, or 0 if it does not fit.
size_t write(const onnx::ModelProto& model, uint8_t* bytes, size_t capacity) {
  return model.SerializeToArray(bytes, static_cast<int>(capacity)) ? model.ByteSizeLong() : 0;
}

}  // namespace
}  // namespace reprise

// NOLINTBEGIN(readability-identifier-naming): libFuzzer's names
extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* bytes, size_t size, size_t capacity,
                                          unsigned seed) {
  reprise::Dice dice(seed);
  onnx::ModelProto model;
  if (dice.below(5) == 0 || !reprise::parse(model, bytes, size))
    return LLVMFuzzerMutate(bytes, size, capacity);
  reprise::Mutator(dice).change(model);
  return reprise::write(model, bytes, capacity);
}

extern "C" size_t LLVMFuzzerCustomCrossOver(const uint8_t* first, size_t first_size,
                                            const uint8_t* second, size_t second_size,
                                            uint8_t* bytes, size_t capacity, unsigned seed) {
  onnx::ModelProto model;
  onnx::ModelProto next;
  // libFuzzer would pick this as often as all the other changes together.
  if (seed % 4 != 0 || !reprise::parse(model, first, first_size) ||
      !reprise::parse(next, second, second_size))
    return 0;
  reprise::append(*model.mutable_graph(), next.graph(), std::to_string(model.graph().node_size()));
  return reprise::write(model, bytes, capacity);
}
// NOLINTEND(readability-identifier-naming)
