#include <onnx-ml.pb.h>

#include <algorithm>
#include <array>
#include <climits>
#include <set>

#include "loaders/onnx/function_call.h"
#include "loaders/onnx/limits.h"
#include "loaders/onnx/model.h"
#include "loaders/onnx/operator_table.h"
#include "loaders/onnx/randomness.h"
#include "loaders/onnx/respelling.h"
#include "loaders/onnx/standard.h"
#include "loaders/onnx/tensor_proto.h"
#include "runtime/support/error.h"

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
  if (trimmed.starts_with("<") || bytes.starts_with("\xEF\xBB\xBF<"))
    return "it is an HTML or XML page";
  if (bytes.starts_with("PK\x03\x04") || bytes.starts_with("\x80\x02"))
    return "it looks like a PyTorch checkpoint; export it to ONNX first";
  if (bytes.size() > 10 && bytes.substr(8, 2) == "{\"")
    return "it looks like a safetensors file, which holds no graph";
  return "it is cut short, damaged or of another format";
}

std::string standard_domain(const std::string& domain) { return domain == "ai.onnx" ? "" : domain; }

/// `opsets`, with those that a model or function imports laid over them.
template <class Proto>
Opsets with_imports(Opsets opsets, const Proto& proto) {
  for (const auto& opset : proto.opset_import())
    opsets[standard_domain(opset.domain())] = opset.version();
  return opsets;
}

/// Lists what is unsupported and goes on; any other error ends the parse.
template <class Work>
bool attempt(OnnxGraph& graph, Unsupported subject, const Work& work) {
  try {
    work();
    return true;
  } catch (const Error& error) {
    if (error.status() != Status::kUnsupported)
      fail(kInvalid, "{} '{}': {}", subject.operator_name, subject.node, error.what());
    subject.reason = error.what();
    graph.unsupported.push_back(std::move(subject));
    return false;
  }
}

/// Notes in `port` the containers that `declared` has around a tensor, and gives that tensor's
/// type.
const onnx::TypeProto_Tensor& read_containers(const onnx::TypeProto& declared, Port& port) {
  const onnx::TypeProto* type = &declared;
  if (type->has_optional_type()) {
    port.is_optional = true;
    type = &type->optional_type().elem_type();
  }
  if (type->has_sequence_type()) {
    port.kind = Port::Kind::kSequence;
    type = &type->sequence_type().elem_type();
  }
  if (type->has_map_type()) {
    port.kind = port.kind == Port::Kind::kSequence ? Port::Kind::kSequenceOfMaps : Port::Kind::kMap;
    port.key_dtype = dtype_from_onnx(type->map_type().key_type());
    type = &type->map_type().value_type();
  }
  require(type->has_tensor_type(), Status::kUnsupported,
          "its type is not supported: only a tensor, a sequence, a map, a sequence of maps and an "
          "optional of those are");
  return type->tensor_type();
}

Port read_port(OnnxGraph& graph, const onnx::ValueInfoProto& info, const std::string& side,
               bool needs_type) {
  Port port{info.name()};
  if (!needs_type && info.type().value_case() == onnx::TypeProto::VALUE_NOT_SET) return port;
  attempt(graph, {info.name(), side}, [&] {
    const auto& type = read_containers(info.type(), port);
    if (needs_type || type.elem_type() != 0) port.dtype = dtype_from_onnx(type.elem_type());
    if (!type.has_shape() || port.key_dtype) return;
    check_rank(type.shape().dim_size());
    Dims& dims = port.dims.emplace();
    for (const auto& dim : type.shape().dim()) {
      dims.push_back(dim.has_dim_value() ? dim.dim_value() : -1);  // some exporters write the -1
      port.dim_names.push_back(dim.dim_param());
    }
    Dims least = dims;
    std::ranges::replace(least, -1, 1);
    element_count(least);
  });
  return port;
}

/// Before IR version 4 every initializer had to be listed as an input, which then meant nothing.
std::vector<Port> overridable_initializers(OnnxModel& model, const onnx::GraphProto& proto) {
  std::vector<Port> ports;
  for (const auto& input : proto.input()) {
    const auto found = model.initializers.find(input.name());
    if (model.ir_version < 4 || found == model.initializers.end()) continue;
    ports.emplace_back(read_port(model, input, "input", false)).dtype = found->second.dtype();
  }
  return ports;
}

/// Lists what is unsupported inside a node's subgraphs under that node, to be dropped with it.
void list_nested(OnnxGraph& graph, const Node& node) {
  for (const auto& [name, attribute] : node.attributes) {
    const auto* subgraph = std::get_if<Subgraph>(&attribute);
    if (subgraph == nullptr) continue;
    for (const Unsupported& entry : (*subgraph)->unsupported) {
      graph.unsupported.push_back(
          {node.name, node.operator_name(), node.opset,
           text("in {}, '{}' ({}): {}", name, entry.node, entry.kind(), entry.reason)});
    }
  }
}

/// The standard's own definition of a node that no importer takes, or null.
const onnx::FunctionProto* body_in_place_of(const Node& node) {
  if (!node.domain.empty()) return nullptr;
  try {
    find_operator(node);
  } catch (const Error& error) {
    const StandardOperator* standard = standard_operator(node.op_type, node.opset);
    if (error.status() == Status::kUnsupported && standard != nullptr) return standard->body;
  }
  return nullptr;
}

/// An importer would ignore a misspelt attribute, and so compute something else in silence.
void check_attribute_names(const onnx::NodeProto& proto, const Node& node) {
  expect(node.attributes.size() == static_cast<size_t>(proto.attribute_size()),
         "it has two attributes of one name");
  if (!node.domain.empty() || node.attributes.empty()) return;
  const StandardOperator* standard = standard_operator(node.op_type, node.opset);
  if (standard == nullptr) return;
  for (const auto& [name, value] : node.attributes) {
    // The standard leaves names that start so to tools.
    expect(name.starts_with("__") || std::ranges::count(standard->attributes, name) > 0,
           "at opset {}, the operator has no attribute '{}'; it has {}", node.opset, name,
           standard->attributes);
  }
}

/// Runs the importers' checks, once it is known which outputs are read.
void check_forms(OnnxGraph& graph) {
  std::set<std::string> listed;
  for (const Unsupported& entry : graph.unsupported) {
    if (entry.opset > 0) listed.insert(entry.node);
  }
  for (const Node& node : graph.nodes) {
    if (listed.contains(node.name)) continue;
    attempt(graph, {node.name, node.operator_name(), node.opset}, [&] {
      if (const auto check = find_operator(node).check) check(NodeReader(node));
    });
  }
}

class Parser {
 public:
  explicit Parser(const std::optional<ModelFolder>& folder)
      : external_(folder, ExternalData::Tensors::kInPlace) {}

  OnnxModel parse(onnx::ModelProto& proto) {
    OnnxModel model;
    model.ir_version = proto.ir_version();
    model.producer = proto.producer_name() +
                     (proto.producer_version().empty() ? "" : " " + proto.producer_version());
    model.properties = {{"producer_name", proto.producer_name()},
                        {"producer_version", proto.producer_version()},
                        {"domain", proto.domain()},
                        {"model_version", std::to_string(proto.model_version())},
                        {"doc_string", proto.doc_string()},
                        {"graph_name", proto.graph().name()},
                        {"graph_doc_string", proto.graph().doc_string()}};
    model.opsets = with_imports({}, proto);
    if (model.ir_version < 3) model.opsets.emplace("", 1);  // there were no imports yet
    for (const auto& entry : proto.metadata_props())
      model.metadata.emplace_back(entry.key(), entry.value());
    for (const auto& function : proto.functions())
      functions_[{function.domain(), function.name(), function.overload()}] = &function;
    require(proto.graph().output_size() > 0, kInvalid, "the model has no outputs");
    check_size_of_calls(proto);
    read_graph(model, *proto.mutable_graph(), {model.opsets}, nullptr);
    model.overridable = overridable_initializers(model, proto.graph());
    model.draws_random_numbers = draws_random_numbers(model);
    model.mapped_files = external_.files_in_use();
    return model;
  }

 private:
  /// What a node inherits from the calls and subgraphs that it lies in.
  struct Scope {
    Opsets opsets;
    std::string name_prefix;
    int depth = 0;
  };

  template <class Proto>
  void add_initializer(OnnxGraph& graph, const std::string& name, Proto& proto) {
    require(!graph.initializers.contains(name), kInvalid, "the value '{}' is defined twice", name);
    Tensor& slot = graph.initializers[name];
    attempt(graph, {name, "initializer"}, [&] { slot = take_tensor(proto, external_); });
  }

  /// `captures` is null for the model's own graph.
  void read_graph(OnnxGraph& graph, onnx::GraphProto& proto, const Scope& scope,
                  std::vector<std::string>* captures) {
    for (auto& tensor : *proto.mutable_initializer()) add_initializer(graph, tensor.name(), tensor);
    for (auto& sparse : *proto.mutable_sparse_initializer())
      add_initializer(graph, sparse.values().name(), sparse);
    for (const auto& input : proto.input()) {
      if (!graph.initializers.contains(input.name()))
        graph.inputs.push_back(read_port(graph, input, "input", captures == nullptr));
    }
    for (const auto& output : proto.output())
      graph.outputs.push_back(read_port(graph, output, "output", false));
    for (onnx::NodeProto& node : *proto.mutable_node()) add_node(graph, node, scope);
    order_nodes(graph, captures);
    check_forms(graph);
  }

  Attribute attribute(onnx::AttributeProto& proto) {
    using Proto = onnx::AttributeProto;
    switch (proto.type()) {
      case Proto::INT: return proto.i();
      case Proto::FLOAT: return double{proto.f()};
      case Proto::STRING: return proto.s();
      case Proto::TENSOR: return take_tensor(*proto.mutable_t(), external_);
      case Proto::SPARSE_TENSOR: return take_tensor(*proto.mutable_sparse_tensor(), external_);
      case Proto::INTS: return Dims(proto.ints().begin(), proto.ints().end());
      case Proto::FLOATS: return std::vector<double>(proto.floats().begin(), proto.floats().end());
      case Proto::STRINGS:
        return std::vector<std::string>(proto.strings().begin(), proto.strings().end());
      case Proto::TYPE_PROTO: return std::string();  // an empty optional needs no type here
      case Proto::UNDEFINED: fail(kInvalid, "the attribute '{}' has no type", proto.name());
      default:
        fail(Status::kUnsupported, "the attribute '{}' is of type {}, which is not supported",
             proto.name(), Proto::AttributeType_Name(proto.type()));
    }
  }

  void add_node(OnnxGraph& graph, onnx::NodeProto& proto, const Scope& scope) {
    // The checks made beforehand see neither the standard's functions nor graphs passed to calls.
    require(++node_count_ <= kMostNodes, kInvalid, "the model expands to more than {} nodes",
            kMostNodes);
    require(scope.depth <= kDeepestNesting, kInvalid,
            "calls and subgraphs are nested more than {} deep", kDeepestNesting);
    passed_.add(scope.name_prefix.size());
    const std::string name =
        scope.name_prefix +
        (proto.name().empty() ? text("{}#{}", proto.op_type(), graph.nodes.size()) : proto.name());
    const auto function = functions_.find({proto.domain(), proto.op_type(), proto.overload()});
    if (function != functions_.end()) return add_call(graph, *function->second, proto, name, scope);

    proto.set_domain(standard_domain(proto.domain()));
    Node node{name, proto.domain(), proto.op_type()};
    node.inputs.assign(proto.input().begin(), proto.input().end());
    node.outputs.assign(proto.output().begin(), proto.output().end());
    node.opset =
        with_context(text("node '{}'", name), [&] { return respell(proto, scope.opsets); });
    if (const onnx::FunctionProto* body = body_in_place_of(node))
      return add_call(graph, *body, proto, name, scope);
    const bool supported = attempt(graph, {name, node.operator_name(), node.opset}, [&] {
      // Subgraphs come first: even an unsupported node must tell which values it needs.
      for (onnx::AttributeProto& given : *proto.mutable_attribute()) {
        if (!given.has_g()) continue;
        const auto subgraph = std::make_shared<OnnxGraph>();
        read_graph(*subgraph, *given.mutable_g(), {scope.opsets, "", scope.depth + 1},
                   &node.captures);
        node.attributes[given.name()] = subgraph;
      }
      find_operator(node);
      for (onnx::AttributeProto& given : *proto.mutable_attribute()) {
        if (!given.has_g()) node.attributes[given.name()] = attribute(given);
      }
      check_attribute_names(proto, node);
    });
    if (supported) list_nested(graph, node);
    graph.nodes.push_back(std::move(node));
  }

  void add_call(OnnxGraph& graph, const onnx::FunctionProto& function, const onnx::NodeProto& call,
                const std::string& name, const Scope& scope) {
    const Scope inner{with_imports(scope.opsets, function), name + "/", scope.depth + 1};
    const std::string unique_prefix = text("{}#{}/", function.name(), node_count_);
    for (onnx::NodeProto& node : expand_call(function, call, unique_prefix, passed_))
      add_node(graph, node, inner);
  }

  ExternalData external_;
  PassedBytes passed_;
  /// By domain, name and overload.
  std::map<std::array<std::string, 3>, const onnx::FunctionProto*> functions_;
  int64_t node_count_ = 0;
};

OnnxModel parse_in(const std::optional<ModelFolder>& folder, std::string_view bytes) {
  require(
      bytes.size() <= INT_MAX, kInvalid,
      "not an ONNX model: it is over protobuf's limit of 2 GB; larger models use external data");
  check_size_of_file(bytes);
  google::protobuf::Arena arena;  // without one, protobuf leaks when an allocation fails
  onnx::ModelProto& proto = *google::protobuf::Arena::CreateMessage<onnx::ModelProto>(&arena);
  const bool parsed =
      proto.ParseFromArray(bytes.data(), static_cast<int>(bytes.size())) && proto.has_graph();
  require(parsed, kInvalid, "not an ONNX model: {}", guess_contents(bytes));
  return Parser(folder).parse(proto);
}

}  // namespace

OnnxModel parse_onnx(std::string_view bytes, const std::optional<std::string>& data_folder) {
  return parse_in(std::optional<ModelFolder>(data_folder), bytes);
}

OnnxModel read_onnx(const std::string& path) {
  return parse_file(path, std::bind_front(parse_in, ModelFolder::around(path)));
}

}  // namespace reprise
