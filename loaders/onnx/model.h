// An ONNX file as plain data, so that nothing beyond the parser needs protobuf.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <variant>

#include "runtime/files/files.h"
#include "runtime/tensors/tensor.h"

namespace reprise {

/// An input or output as the file declares it.
struct Port {
  enum class Kind { kTensor, kSequence, kMap, kSequenceOfMaps };

  std::string name;
  // Of the tensor, of each tensor in the sequence, or of the maps' values.
  std::optional<DType> dtype;
  std::optional<Dims> dims;  // -1 where dynamic
  std::vector<std::string> dim_names;
  Kind kind = Kind::kTensor;
  bool is_optional = false;
  std::optional<DType> key_dtype;
};

struct OnnxGraph;
using Subgraph = std::shared_ptr<const OnnxGraph>;

using Attribute = std::variant<int64_t, double, std::string, Tensor, Dims, std::vector<double>,
                               std::vector<std::string>, Subgraph>;

struct Node {
  std::string name;  // the file's, or one made from the operator and its position
  std::string domain, op_type;
  int64_t opset = 0;
  std::vector<std::string> inputs, outputs;  // "" where an optional one is left out
  std::vector<std::string> captures;         // what its subgraphs read from outside themselves
  std::map<std::string, Attribute, std::less<>> attributes;

  std::string operator_name() const { return domain.empty() ? op_type : domain + "." + op_type; }
};

struct Unsupported {
  std::string node, operator_name;
  int64_t opset;
  std::string reason;

  /// Such as "Conv, opset 21".
  std::string kind() const;
};

struct OnnxGraph {
  std::vector<Port> inputs, outputs;
  std::map<std::string, Tensor> initializers;
  std::vector<Node> nodes;  // each after those that it reads; calls of functions are expanded
  std::vector<Unsupported> unsupported;
};

struct OnnxModel : OnnxGraph {
  int64_t ir_version = 0;
  std::string producer;
  std::map<std::string, int64_t> opsets;
  std::vector<std::pair<std::string, std::string>> metadata;
  /// The file's descriptive fields, such as producer_name and doc_string.
  std::map<std::string, std::string> properties;
  /// The initializers that a request may replace.
  std::vector<Port> overridable;
  bool draws_random_numbers = false;
  /// The external data that tensors point into. Whatever reads those does so in read_mapped().
  std::vector<MappedFile> mapped_files;
};

/// These check the file's structure. What is merely unsupported is listed, not refused.
OnnxModel parse_onnx(std::string_view bytes, const std::optional<std::string>& data_folder);
OnnxModel read_onnx(const std::string& path);

/// Fails with one message that names everything unsupported.
void require_supported(const OnnxModel& model);
/// Keeps only these outputs, in this order, and the nodes that they need.
void select_outputs(OnnxModel& model, const std::vector<std::string>& names);
/// Turns an input into an initializer. Fails unless `tensor` is what the input declares.
void make_constant(OnnxModel& model, const std::string& name, const Tensor& tensor);
/// Puts the nodes in order and drops those that no output needs. Fails on a cycle or a value
/// defined twice. An undefined value is added to `captures` for a subgraph, and else is an error.
void order_nodes(OnnxGraph& graph, std::vector<std::string>* captures = nullptr);

}  // namespace reprise
