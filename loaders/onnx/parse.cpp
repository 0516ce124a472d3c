#include <onnx-ml.pb.h>

#include <climits>
#include <filesystem>

#include "loaders/onnx/model.h"
#include "loaders/onnx/operator_table.h"
#include "loaders/onnx/tensor_proto.h"
#include "runtime/error.h"

namespace reprise {
namespace {

constexpr Status kInvalid = Status::kInvalidModel;

/// What people pass by mistake.
std::string_view guess_contents(std::string_view bytes) {
  const std::string_view trimmed =
      bytes.substr(std::min(bytes.find_first_not_of(" \t\r\n"), bytes.size()));
  if (bytes.empty()) return "it is empty";
  if (bytes.starts_with("version https://git-lfs"))
    return "it is a Git LFS pointer; fetch the file with `git lfs pull`";
  if (trimmed.starts_with("<")) return "it is an HTML or XML page";
  if (bytes.starts_with("PK\x03\x04") || bytes.starts_with("\x80\x02"))
    return "it looks like a PyTorch checkpoint; export it to ONNX first";
  if (bytes.size() > 10 && bytes.substr(8, 2) == "{\"")
    return "it looks like a safetensors file, which holds no graph";
  return "it is cut short, damaged or of another format";
}

std::string standard_domain(const std::string& domain) { return domain == "ai.onnx" ? "" : domain; }

class Parser {
 public:
  explicit Parser(const std::optional<std::string>& data_folder) : external_(data_folder) {}

  OnnxModel parse(onnx::ModelProto& proto) {
    model_.ir_version = proto.ir_version();
    model_.producer = proto.producer_name() +
                      (proto.producer_version().empty() ? "" : " " + proto.producer_version());
    for (const auto& opset : proto.opset_import())
      model_.opsets[standard_domain(opset.domain())] = opset.version();
    for (const auto& entry : proto.metadata_props())
      model_.metadata.emplace_back(entry.key(), entry.value());

    onnx::GraphProto& graph = *proto.mutable_graph();
    for (onnx::TensorProto& tensor : *graph.mutable_initializer()) {
      require(!model_.initializers.contains(tensor.name()), kInvalid,
              "the value '{}' is defined twice", tensor.name());
      Tensor& slot = model_.initializers[tensor.name()];
      attempt({tensor.name(), "initializer"}, [&] { slot = take_tensor(tensor, external_); });
    }
    for (const auto& sparse : graph.sparse_initializer()) {
      model_.initializers[sparse.values().name()] = {};
      model_.unsupported.push_back(
          {sparse.values().name(), "initializer", 0, "sparse tensors are not supported"});
    }
    for (const auto& input : graph.input()) {
      if (!model_.initializers.contains(input.name()))
        model_.inputs.push_back(port(input, "input"));
    }
    for (const auto& output : graph.output()) model_.outputs.push_back(port(output, "output"));
    require(!model_.outputs.empty(), kInvalid, "the model has no outputs");
    for (onnx::NodeProto& node : *graph.mutable_node()) add_node(node);
    // What an unsupported node's subgraphs read is unknown, so it cannot be told what is needed.
    if (!has_subgraphs_) order_nodes(model_);
    return std::move(model_);
  }

 private:
  /// Lists what is unsupported and goes on; any other error ends the parse.
  template <class Work>
  void attempt(Unsupported subject, const Work& work) {
    try {
      work();
    } catch (const Error& error) {
      if (error.status() != Status::kUnsupported)
        fail(kInvalid, "{} '{}': {}", subject.operator_name, subject.node, error.what());
      subject.reason = error.what();
      model_.unsupported.push_back(std::move(subject));
    }
  }

  Port port(const onnx::ValueInfoProto& info, const std::string& side) {
    Port port{info.name()};
    if (side == "output" && info.type().value_case() == onnx::TypeProto::VALUE_NOT_SET) return port;
    attempt({info.name(), side}, [&] {
      require(info.type().has_tensor_type(), Status::kUnsupported, "only tensors are supported");
      const auto& type = info.type().tensor_type();
      if (side == "input" || type.elem_type() != 0) port.dtype = dtype_from_onnx(type.elem_type());
      if (!type.has_shape()) return;
      Dims& dims = port.dims.emplace();
      for (const auto& dim : type.shape().dim()) {
        dims.push_back(dim.has_dim_value() ? std::max<int64_t>(dim.dim_value(), -1) : -1);
        port.dim_names.push_back(dim.dim_param());
      }
    });
    return port;
  }

  Attribute attribute(onnx::AttributeProto& proto) {
    using Proto = onnx::AttributeProto;
    switch (proto.type()) {
      case Proto::INT: return proto.i();
      case Proto::FLOAT: return double{proto.f()};
      case Proto::STRING: return proto.s();
      case Proto::TENSOR: return take_tensor(*proto.mutable_t(), external_);
      case Proto::INTS: return Dims(proto.ints().begin(), proto.ints().end());
      case Proto::FLOATS: return std::vector<double>(proto.floats().begin(), proto.floats().end());
      case Proto::STRINGS:
        return std::vector<std::string>(proto.strings().begin(), proto.strings().end());
      case Proto::UNDEFINED: fail(kInvalid, "the attribute '{}' has no type", proto.name());
      default:
        fail(Status::kUnsupported, "the attribute '{}' is of type {}, which is not supported",
             proto.name(), Proto::AttributeType_Name(proto.type()));
    }
  }

  void add_node(onnx::NodeProto& proto) {
    Node node{
        proto.name().empty() ? text("{}#{}", proto.op_type(), model_.nodes.size()) : proto.name(),
        standard_domain(proto.domain()), proto.op_type()};
    node.inputs.assign(proto.input().begin(), proto.input().end());
    node.outputs.assign(proto.output().begin(), proto.output().end());
    const auto opset = model_.opsets.find(node.domain);
    require(opset != model_.opsets.end() && opset->second > 0, kInvalid,
            "node '{}' uses the domain '{}', which the model does not import", node.name,
            node.domain);
    node.opset = opset->second;
    for (const auto& given : proto.attribute()) has_subgraphs_ |= given.has_g();
    attempt({node.name, node.operator_name(), node.opset}, [&] {
      find_operator(node);
      for (onnx::AttributeProto& given : *proto.mutable_attribute())
        node.attributes[given.name()] = attribute(given);
    });
    model_.nodes.push_back(std::move(node));
  }

  ExternalData external_;
  OnnxModel model_;
  bool has_subgraphs_ = false;
};

}  // namespace

OnnxModel parse_onnx(std::string_view bytes, const std::optional<std::string>& data_folder) {
  require(
      bytes.size() <= INT_MAX, kInvalid,
      "not an ONNX model: it is over protobuf's limit of 2 GB; larger models use external data");
  onnx::ModelProto proto;
  const bool parsed =
      proto.ParseFromArray(bytes.data(), static_cast<int>(bytes.size())) && proto.has_graph();
  require(parsed, kInvalid, "not an ONNX model: {}", guess_contents(bytes));
  return Parser(data_folder).parse(proto);
}

OnnxModel read_onnx(const std::string& path) {
  const MappedFile file = map_file(path);
  return with_context(path, [&] {
    return parse_onnx(file.view(), std::filesystem::path(path).parent_path().string());
  });
}

}  // namespace reprise
