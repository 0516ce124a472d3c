#include "loaders/onnx/respelling.h"

#include <onnx-ml.pb.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "loaders/onnx/operator_table.h"
#include "loaders/onnx/standard.h"

namespace reprise {
namespace {

using Proto = onnx::AttributeProto;

/// ONNX Runtime adds attributes to its operators without a new version. These are the defaults of
/// such as an importer need not know.
const std::map<std::string, std::map<std::string, Attribute>>& microsoft_defaults() {
  using std::string_literals::operator""s;
  constexpr int64_t kZero = 0;
  constexpr int64_t kOne = 1;
  static const std::map<std::string, std::map<std::string, Attribute>> all{
      {"CausalConvWithState",
       {{"channels_last", kZero},
        {"dilation", kOne},
        {"input_channel_offset", kZero},
        {"input_channels", kZero},
        {"ndim", kOne},
        {"state_channels_last", -kOne},
        {"state_length", kZero},
        {"state_update_capacity", kZero},
        {"state_window", kZero}}},
      {"GroupQueryAttention",
       {{"k_quant_type", "NONE"s}, {"kv_cache_bit_width", kZero}, {"v_quant_type", "NONE"s}}},
      {"LinearAttention", {{"state_window", kZero}}},
  };
  return all;
}

template <class T>
bool holds(const Attribute& attribute, const T& value) {
  const T* held = std::get_if<T>(&attribute);
  return held != nullptr && *held == value;
}

/// A list has the value if each of its entries does.
bool has_value(const Proto& given, const Attribute& value) {
  switch (given.type()) {
    case Proto::INT: return holds(value, int64_t{given.i()});
    case Proto::FLOAT: return holds(value, double{given.f()});
    case Proto::STRING: return holds(value, given.s());
    case Proto::INTS:
      return std::ranges::all_of(given.ints(), [&](int64_t each) { return holds(value, each); });
    default: return false;
  }
}

/// Whether the attribute is one that the importer may not know, with the value that changes
/// nothing.
bool is_idle(const Proto& given, const onnx::NodeProto& node, int64_t opset) {
  const std::map<std::string, Attribute>* defaults = nullptr;
  if (node.domain().empty()) {
    const StandardOperator* standard = standard_operator(node.op_type(), opset);
    if (standard == nullptr || std::ranges::count(standard->attributes, given.name()) > 0)
      return false;
    defaults = &standard_defaults(node.op_type());
  } else if (node.domain() == "com.microsoft" && microsoft_defaults().contains(node.op_type())) {
    defaults = &microsoft_defaults().at(node.op_type());
  }
  return defaults != nullptr && defaults->contains(given.name()) &&
         has_value(given, defaults->at(given.name()));
}

template <class Predicate>
void erase_attributes(onnx::NodeProto& node, const Predicate& predicate) {
  auto& all = *node.mutable_attribute();
  all.erase(std::remove_if(all.begin(), all.end(), predicate), all.end());
}

Proto* find_attribute(onnx::NodeProto& node, std::string_view name) {
  auto& all = *node.mutable_attribute();
  const auto found = std::ranges::find(all, name, &Proto::name);
  return found != all.end() ? &*found : nullptr;
}

void set_integer(onnx::NodeProto& node, const std::string& name, int64_t value) {
  Proto* found = find_attribute(node, name);
  Proto& attribute = found != nullptr ? *found : *node.add_attribute();
  attribute.set_name(name);
  attribute.set_type(Proto::INT);
  attribute.set_i(value);
}

/// A domain that is not imported is taken at its newest, as in ONNX Runtime.
int64_t imported_opset(const onnx::NodeProto& node, const Opsets& imported) {
  if (const auto found = imported.find(node.domain()); found != imported.end()) {
    expect(found->second > 0, "the model imports the domain '{}' at opset {}", node.domain(),
           found->second);
    return found->second;
  }
  // The same node of these is valid at several opsets, and means different things.
  static const std::set<std::string> ambiguous{"DFT",        "GroupNormalization", "Hardmax",
                                               "LogSoftmax", "RoiAlign",           "Softmax"};
  expect(!node.domain().empty() || (!imported.empty() && !ambiguous.contains(node.op_type())),
         "it uses the domain '', which the model does not import");
  return newest_opset(node.domain());
}

/// Before opset 14, to name more outputs than one asked for training mode, read or not.
bool trains_by_its_outputs(onnx::NodeProto& node) {
  const Proto* is_test = find_attribute(node, "is_test");
  return (is_test == nullptr || is_test->i() == 0) && node.output_size() > 1 &&
         std::any_of(node.output().begin() + 1, node.output().end(),
                     [](const std::string& name) { return !name.empty(); });
}

/// For the standard domain. Gives the new opset.
int64_t modernise(onnx::NodeProto& node, int64_t opset) {
  const std::string& type = node.op_type();
  if (type == "BatchNormalization" && opset < 14 && trains_by_its_outputs(node)) {
    erase_attributes(node, [](const Proto& given) {
      return given.name() == "is_test" || given.name() == "consumed_inputs";
    });
    set_integer(node, "training_mode", 1);
    return 14;
  }
  if (const Proto* to = find_attribute(node, "to"); type == "Cast" && opset < 6 && to != nullptr) {
    onnx::TensorProto::DataType code{};
    if (onnx::TensorProto::DataType_Parse(to->s(), &code)) set_integer(node, "to", code);
  }
  if (type.ends_with("LpPool") && opset < 2) {
    const Proto* p = find_attribute(node, "p");
    if (p == nullptr) return 2;
    if (p->type() != Proto::FLOAT || std::round(p->f()) != p->f()) return opset;
    set_integer(node, "p", convert<int64_t>(p->f()));
    return 2;
  }
  // An operator that is used before the standard took it up can only mean its first version. But
  // this one was an experiment with attributes of its own.
  return type == "MeanVarianceNormalization" ? opset : std::max(opset, first_standard_opset(type));
}

}  // namespace

int64_t respell(onnx::NodeProto& node, const Opsets& imported) {
  int64_t opset = imported_opset(node, imported);
  if (node.domain().empty()) opset = modernise(node, opset);
  erase_attributes(node, [&](const Proto& given) { return is_idle(given, node, opset); });
  return opset;
}

}  // namespace reprise
