#include "loaders/onnx/function_call.h"

#include <onnx-ml.pb.h>

#include <map>

#include "loaders/onnx/node_reader.h"

namespace reprise {
namespace {

class Expansion {
 public:
  Expansion(const onnx::FunctionProto& function, const onnx::NodeProto& call, std::string prefix,
            PassedBytes& passed)
      : prefix_(std::move(prefix)), passed_(passed) {
    for (const auto& fallback : function.attribute_proto())
      attributes_[fallback.name()] = &fallback;
    for (const auto& given : call.attribute()) attributes_[given.name()] = &given;
  }

  /// False if `formal` already stands for another value.
  bool bind(const std::string& formal, const std::string& actual) {
    return names_.emplace(formal, actual).second;
  }

  void rewrite(onnx::NodeProto& node) const {
    for (std::string& name : *node.mutable_input()) rename(name);
    for (std::string& name : *node.mutable_output()) rename(name);
    auto& attributes = *node.mutable_attribute();
    for (int index = attributes.size(); index-- > 0;) {
      onnx::AttributeProto& attribute = attributes[index];
      if (attribute.ref_attr_name().empty()) {
        if (attribute.has_g()) rewrite(*attribute.mutable_g());
      } else if (const auto found = attributes_.find(attribute.ref_attr_name());
                 found != attributes_.end()) {
        const std::string name = attribute.name();
        passed_.add(found->second->ByteSizeLong());
        attribute = *found->second;
        attribute.set_name(name);
      } else {
        attributes.DeleteSubrange(index, 1);
      }
    }
  }

 private:
  void rename(std::string& name) const {
    if (name.empty()) return;
    const auto found = names_.find(name);
    name = found != names_.end() ? found->second : prefix_ + name;
    passed_.add(name.size());
  }

  void rewrite(onnx::GraphProto& graph) const {
    for (auto& input : *graph.mutable_input()) rename(*input.mutable_name());
    for (auto& output : *graph.mutable_output()) rename(*output.mutable_name());
    for (auto& tensor : *graph.mutable_initializer()) rename(*tensor.mutable_name());
    for (auto& sparse : *graph.mutable_sparse_initializer())
      rename(*sparse.mutable_values()->mutable_name());
    for (auto& node : *graph.mutable_node()) rewrite(node);
  }

  std::string prefix_;
  PassedBytes& passed_;
  std::map<std::string, std::string> names_;
  std::map<std::string, const onnx::AttributeProto*> attributes_;
};

}  // namespace

std::vector<onnx::NodeProto> expand_call(const onnx::FunctionProto& function,
                                         const onnx::NodeProto& call, const std::string& prefix,
                                         PassedBytes& passed) {
  expect(call.input_size() <= function.input_size() && call.output_size() <= function.output_size(),
         "a call has {} inputs and {} outputs, but the function '{}' has {} and {}",
         call.input_size(), call.output_size(), function.name(), function.input_size(),
         function.output_size());
  Expansion expansion(function, call, prefix, passed);
  for (int index = 0; index < function.input_size(); ++index)
    expansion.bind(function.input(index), index < call.input_size() ? call.input(index) : "");
  std::vector<onnx::NodeProto> nodes(function.node().begin(), function.node().end());
  std::vector<int> passed_on;  // outputs that are an input or an earlier output
  for (int index = 0; index < call.output_size(); ++index) {
    if (!call.output(index).empty() && !expansion.bind(function.output(index), call.output(index)))
      passed_on.push_back(index);
  }
  for (onnx::NodeProto& node : nodes) expansion.rewrite(node);
  for (const int index : passed_on) {
    onnx::NodeProto& copy = nodes.emplace_back();
    copy.set_op_type("Identity");
    copy.add_input(function.output(index));
    expansion.rewrite(copy);
    copy.add_output(call.output(index));
  }
  return nodes;
}

}  // namespace reprise
