#include "loaders/onnx/standard.h"

#include <onnx-ml.pb.h>

#include <map>
#include <unordered_map>

#include "runtime/support/error.h"

namespace reprise {
namespace {

struct Standard {
  Standard() {
    proto.ParseFromString(std::string(serialised_standard()));
    for (const onnx::FunctionProto& function : proto.functions()) {
      versions[function.name()][function.opset_import(0).version()] = {
          std::stoll(function.overload()),
          function.node().empty() ? nullptr : &function,
          {function.attribute().begin(), function.attribute().end()},
          split(function.doc_string(), ' ')};
    }
    for (const onnx::NodeProto& node : proto.graph().node()) {
      for (const onnx::AttributeProto& given : node.attribute()) {
        defaults[node.op_type()][given.name()] = given.has_s()   ? Attribute(given.s())
                                                 : given.has_f() ? Attribute(double{given.f()})
                                                                 : Attribute(given.i());
      }
    }
  }

  onnx::ModelProto proto;
  std::unordered_map<std::string, std::map<int64_t, StandardOperator>> versions;  // by opset
  std::unordered_map<std::string, std::map<std::string, Attribute>> defaults;
};

const Standard& the_standard() {
  static const Standard standard;
  return standard;
}

std::string_view family_of(DType dtype) {
  if (dtype == DType::kBool) return "bools";
  if (dtype == DType::kString) return "strings";
  return is_float(dtype) ? "floats" : "integers";
}

}  // namespace

void StandardOperator::check_input(size_t index, DType dtype) const {
  if (families.empty()) return;
  const std::string& initials = families[std::min(index, families.size() - 1)];  // it may repeat
  if (initials.find(family_of(dtype)[0]) != std::string::npos) return;
  std::vector<std::string_view> taken;
  for (const DType each : {DType::kBool, DType::kInt64, DType::kFloat32, DType::kString}) {
    if (initials.find(family_of(each)[0]) != std::string::npos) taken.push_back(family_of(each));
  }
  fail(Status::kInvalidModel, "input {} must hold {}, not {}", index, join(taken, " or "), dtype);
}

const StandardOperator* standard_operator(const std::string& op_type, int64_t opset) {
  const Standard& standard = the_standard();
  const auto versions = standard.versions.find(op_type);
  if (versions == standard.versions.end() || opset > standard.proto.opset_import(0).version())
    return nullptr;
  const auto later = versions->second.upper_bound(opset);
  return later == versions->second.begin() ? nullptr : &std::prev(later)->second;
}

int64_t first_standard_opset(const std::string& op_type) {
  const auto versions = the_standard().versions.find(op_type);
  return versions == the_standard().versions.end() ? 0 : versions->second.begin()->first;
}

const std::map<std::string, Attribute>& standard_defaults(const std::string& op_type) {
  static const std::map<std::string, Attribute> none;
  const auto found = the_standard().defaults.find(op_type);
  return found != the_standard().defaults.end() ? found->second : none;
}

}  // namespace reprise
