#include "provider/serialize.h"

#include <onnx-ml.pb.h>

#include <set>

#include "provider/boundary.h"

namespace reprise::provider {
namespace {

// Smaller constants stay in the file, where the parser reads some, such as Dropout's training_mode.
constexpr size_t kLeastWeightBytes = 1024;

std::vector<Ort::ConstValueInfo> present(std::vector<Ort::ConstValueInfo> values) {
  std::erase_if(values, [](Ort::ConstValueInfo value) { return value == nullptr; });
  return values;
}

std::string name_of(Ort::ConstValueInfo value) { return value == nullptr ? "" : value.GetName(); }

void write_tensor(Ort::ConstValue value, onnx::TensorProto& proto) {
  const Ort::TensorTypeAndShapeInfo info = value.GetTensorTypeAndShapeInfo();
  proto.set_data_type(info.GetElementType());
  for (const int64_t dim : info.GetShape()) proto.add_dims(dim);
  if (info.GetElementType() == ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING) {
    for (size_t index = 0; index < info.GetElementCount(); ++index)
      proto.add_string_data(value.GetStringTensorElement(index));
  } else if (info.GetElementCount() > 0) {
    proto.set_raw_data(value.GetTensorRawData(), value.GetTensorSizeInBytes());
  }
}

void write_type(Ort::ConstTypeInfo type, onnx::TypeProto& proto) {
  switch (type.GetONNXType()) {
    case ONNX_TYPE_TENSOR: {
      const Ort::ConstTensorTypeAndShapeInfo info = type.GetTensorTypeAndShapeInfo();
      proto.mutable_tensor_type()->set_elem_type(info.GetElementType());
      if (!info.HasShape()) return;
      onnx::TensorShapeProto& shape = *proto.mutable_tensor_type()->mutable_shape();
      const std::vector<const char*> names = info.GetSymbolicDimensions();
      for (size_t axis = 0; const int64_t size : info.GetShape()) {
        onnx::TensorShapeProto_Dimension& dim = *shape.add_dim();
        size >= 0 ? dim.set_dim_value(size) : dim.set_dim_param(names[axis]);
        ++axis;
      }
      return;
    }
    case ONNX_TYPE_SEQUENCE:
      return write_type(type.GetSequenceTypeInfo().GetSequenceElementType().GetConst(),
                        *proto.mutable_sequence_type()->mutable_elem_type());
    case ONNX_TYPE_OPTIONAL:
      return write_type(type.GetOptionalTypeInfo().GetOptionalElementType().GetConst(),
                        *proto.mutable_optional_type()->mutable_elem_type());
    case ONNX_TYPE_MAP:
      proto.mutable_map_type()->set_key_type(type.GetMapTypeInfo().GetMapKeyType());
      return write_type(type.GetMapTypeInfo().GetMapValueType().GetConst(),
                        *proto.mutable_map_type()->mutable_value_type());
    default: return;
  }
}

void write_input(Ort::ConstValueInfo value, onnx::GraphProto& graph) {
  onnx::ValueInfoProto& proto = *graph.add_input();
  proto.set_name(value.GetName());
  write_type(value.TypeInfo(), *proto.mutable_type());
}

void write_initializer(Ort::ConstValueInfo value, onnx::GraphProto& graph) {
  onnx::TensorProto& proto = *graph.add_initializer();
  proto.set_name(value.GetName());
  write_tensor(initializer_of(value), proto);
}

template <class T>
T single(Ort::ConstOpAttr attribute) {
  T value{};
  Ort::ThrowOnError(attribute.GetValue(value));
  return value;
}

template <class T, class Field>
void write_list(Ort::ConstOpAttr attribute, Field* field) {
  std::vector<T> values;
  Ort::ThrowOnError(attribute.GetValueArray(values));
  field->Add(values.begin(), values.end());
}

void write_attribute(Ort::ConstOpAttr attribute, onnx::AttributeProto& proto) {
  using Proto = onnx::AttributeProto;
  proto.set_name(attribute.GetName());
  switch (attribute.GetType()) {
    case ORT_OP_ATTR_INT:
      proto.set_type(Proto::INT);
      return proto.set_i(single<int64_t>(attribute));
    case ORT_OP_ATTR_FLOAT:
      proto.set_type(Proto::FLOAT);
      return proto.set_f(single<float>(attribute));
    case ORT_OP_ATTR_STRING:
      proto.set_type(Proto::STRING);
      return proto.set_s(single<std::string>(attribute));
    case ORT_OP_ATTR_INTS:
      proto.set_type(Proto::INTS);
      return write_list<int64_t>(attribute, proto.mutable_ints());
    case ORT_OP_ATTR_FLOATS:
      proto.set_type(Proto::FLOATS);
      return write_list<float>(attribute, proto.mutable_floats());
    case ORT_OP_ATTR_STRINGS:
      proto.set_type(Proto::STRINGS);
      return write_list<std::string>(attribute, proto.mutable_strings());
    case ORT_OP_ATTR_TENSOR: {
      Ort::Value tensor;
      Ort::ThrowOnError(attribute.GetTensorAttributeAsOrtValue(tensor));
      proto.set_type(Proto::TENSOR);
      return write_tensor(tensor.GetConst(), *proto.mutable_t());
    }
    // ONNX Runtime hides other values. Optional's type is the only one that a standard node has
    // by now, and Reprise does not read it.
    default: return proto.set_type(Proto::TYPE_PROTO);
  }
}

void write_subgraph(Ort::ConstGraph graph, onnx::GraphProto& proto);

onnx::NodeProto& write_node(Ort::ConstNode node, onnx::GraphProto& graph) {
  onnx::NodeProto& proto = *graph.add_node();
  proto.set_name(node.GetName());
  proto.set_domain(node.GetDomain());
  proto.set_op_type(node.GetOperatorType());
  for (const Ort::ConstValueInfo& input : node.GetInputs()) proto.add_input(name_of(input));
  for (const Ort::ConstValueInfo& output : node.GetOutputs()) proto.add_output(name_of(output));
  for (const Ort::ConstOpAttr& attribute : node.GetAttributes()) {
    if (attribute.GetType() != ORT_OP_ATTR_GRAPH)
      write_attribute(attribute, *proto.add_attribute());
  }
  for (const auto& [name, subgraph] : node.GetSubgraphs()) {
    onnx::AttributeProto& attribute = *proto.add_attribute();
    attribute.set_name(name);
    attribute.set_type(onnx::AttributeProto::GRAPH);
    write_subgraph(subgraph, *attribute.mutable_g());
  }
  return proto;
}

void write_subgraph(Ort::ConstGraph graph, onnx::GraphProto& proto) {
  for (const Ort::ConstValueInfo& value : graph.GetInputs()) write_input(value, proto);
  for (const Ort::ConstValueInfo& value : graph.GetInitializers()) {
    if (!value.IsFromOuterScope()) write_initializer(value, proto);
  }
  for (const Ort::ConstNode& node : graph.GetNodes()) write_node(node, proto);
  // An empty scan output takes its type and shape from here.
  for (const Ort::ConstValueInfo& value : graph.GetOutputs()) {
    onnx::ValueInfoProto& output = *proto.add_output();
    output.set_name(value.GetName());
    write_type(value.TypeInfo(), *output.mutable_type());
  }
}

bool is_weight(Ort::ConstValue value) {
  return has_shared_layout(value.GetTensorTypeAndShapeInfo().GetElementType()) &&
         value.GetTensorSizeInBytes() >= kLeastWeightBytes;
}

}  // namespace

std::vector<Ort::ConstValueInfo> values_read(Ort::ConstNode node) {
  std::vector<Ort::ConstValueInfo> values = node.GetInputs();
  for (const Ort::ConstValueInfo& value : node.GetImplicitInputs()) values.push_back(value);
  return present(std::move(values));
}

std::vector<Ort::ConstValueInfo> values_written(Ort::ConstNode node) {
  return present(node.GetOutputs());
}

Ort::ConstValue initializer_of(Ort::ConstValueInfo value) {
  Ort::ConstValue tensor{nullptr};
  Ort::ThrowOnError(value.GetInitializer(tensor));
  return tensor;
}

Serialized serialize(Ort::ConstGraph graph, const std::vector<Ort::ConstValueInfo>& inputs,
                     const std::vector<Ort::ConstValueInfo>& outputs, NodeNames names) {
  onnx::ModelProto model;
  model.set_ir_version(graph.GetOnnxIRVersion());
  for (const auto& [domain, version] : graph.GetOperatorSets()) {
    onnx::OperatorSetIdProto& opset = *model.add_opset_import();
    opset.set_domain(domain);
    opset.set_version(version);
  }
  Serialized result;
  onnx::GraphProto& proto = *model.mutable_graph();
  std::set<std::string> defined;
  for (const Ort::ConstValueInfo& value : inputs) {
    defined.insert(value.GetName());
    write_input(value, proto);
  }
  for (size_t index = 0; const Ort::ConstNode& node : graph.GetNodes()) {
    onnx::NodeProto& written = write_node(node, proto);
    if (names == NodeNames::kIndices) written.set_name(std::to_string(index++));
    for (const Ort::ConstValueInfo& value : values_read(node)) {
      if (!value.IsConstantInitializer() || !defined.insert(value.GetName()).second) continue;
      if (is_weight(initializer_of(value))) {
        result.weights.push_back(value);
        write_input(value, proto);
      } else {
        write_initializer(value, proto);
      }
    }
  }
  for (const Ort::ConstValueInfo& value : outputs) proto.add_output()->set_name(value.GetName());
  if (!model.SerializeToString(&result.bytes))
    throw Ort::Exception("the graph's nodes and subgraphs are over 2 GB", ORT_EP_FAIL);
  return result;
}

}  // namespace reprise::provider
