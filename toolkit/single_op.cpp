#include "toolkit/single_op.h"

#include <algorithm>

#include "loaders/onnx/operator_table.h"
#include "loaders/onnx/standard.h"
#include "ops/primitives/custom/operator.h"
#include "toolkit/submission.h"
#include "toolkit/transfer.h"

namespace reprise {
namespace {

constexpr Status kInvalid = Status::kInvalidArgument;
constexpr size_t kMostReady = 64;
constexpr size_t kMostInputs = 1 << 16;

Device& dispatch_key(const SingleOp::Arrays& inputs, const SingleOp::Arrays& outputs,
                     const Stream* stream) {
  std::vector<Array> arrays;
  std::vector<std::string> names;
  for (const SingleOp::Arrays* side : {&inputs, &outputs}) {
    for (size_t index = 0; index < side->size(); ++index) {
      if (!(*side)[index]) continue;
      arrays.push_back(*(*side)[index]);
      names.push_back(text("{} {}", side == &inputs ? "input" : "output", index));
    }
  }
  if (!arrays.empty()) return common_device(arrays, names);
  require(stream != nullptr, kInvalid, "there is no array or stream to tell the device");
  return stream->device;
}

}  // namespace

SingleOp::SingleOp(const std::string& name) {
  const size_t dot = name.rfind('.');
  node_.name = name;
  node_.domain = dot == std::string::npos ? "" : name.substr(0, dot);
  node_.op_type = name.substr(dot + 1);
  node_.opset = newest_opset(node_.domain);
  require(is_built_in(name) || find_custom_operator(name) != nullptr, Status::kUnsupported,
          "there is no operator '{}'", name);
}

void SingleOp::set(const std::string& attribute, Attribute value) {
  const StandardOperator* standard =
      node_.domain.empty() ? standard_operator(node_.op_type, node_.opset) : nullptr;
  if (standard != nullptr && std::ranges::count(standard->attributes, attribute) == 0) {
    fail(kInvalid, "{} has no attribute '{}'; it has {}", node_.name, attribute,
         standard->attributes);
  }
  node_.attributes[attribute] = std::move(value);
  ++version_;
}

void SingleOp::set_input(size_t index, const Dims& values) {
  require(index < kMostInputs, kInvalid, "an operator has no input {}", index);
  constants_[index] = Tensor::from_integers(DType::kInt64, {std::ssize(values)}, values);
  ++version_;
}

OnnxModel SingleOp::model_for(const Arrays& inputs, size_t output_count) const {
  OnnxModel model;
  Node& node = model.nodes.emplace_back(node_);
  const auto name_input = [&](size_t index) {
    node.inputs.resize(std::max(node.inputs.size(), index + 1));
    require(node.inputs[index].empty(), kInvalid, "input {} is already given as a list", index);
    return node.inputs[index] = text("input {}", index);
  };
  for (const auto& [index, values] : constants_) model.initializers[name_input(index)] = values;
  for (size_t index = 0; index < inputs.size(); ++index) {
    if (const std::optional<Array>& x = inputs[index])
      model.inputs.push_back(
          {name_input(index), x->dtype, x->shape, std::vector<std::string>(x->rank())});
  }
  for (size_t index = 0; index < output_count; ++index)
    model.outputs.push_back({node.outputs.emplace_back(text("output {}", index))});
  if (const Operator& entry = find_operator(node); entry.check != nullptr)
    entry.check(NodeReader(node));
  return model;
}

PreparedModel& SingleOp::ready_for(const Arrays& inputs, std::span<const Array> ports,
                                   size_t output_count, Device& device, bool is_captured) {
  std::string key = text("{} {} {}", version_, device, output_count);
  for (const std::optional<Array>& x : inputs)
    key += x ? text(" {}{}", x->dtype, x->shape) : " none";
  const auto known = std::ranges::find(ready_, key, &Ready::key);
  if (known != ready_.end() && !is_captured) {
    ready_.splice(ready_.begin(), ready_, known);
    return *ready_.front().prepared;
  }
  Options options;
  options.set("device", device.label);
  const auto read = [&] { return model_for(inputs, output_count); };
  const std::shared_ptr<Model> model =
      known != ready_.end() ? known->prepared->model() : std::make_shared<Model>(read, options);
  // A graph may run at any time, so it gets an arena that no later call finds.
  ready_.push_front({is_captured ? "" : key, std::make_unique<PreparedModel>(model, ports)});
  if (ready_.size() > kMostReady) ready_.pop_back();
  return *ready_.front().prepared;
}

void SingleOp::call(const Arrays& inputs, Arrays& outputs, Stream* stream) try {
  require(!outputs.empty(), kInvalid, "a call needs an output");
  Device& device = dispatch_key(inputs, outputs, stream);
  Pool& pool = device.default_pool();
  std::vector<Array> sources;
  for (const std::optional<Array>& x : inputs) {
    if (x) sources.push_back(is_port(*x) ? *x : dense_copy(*x, pool, x->dtype, stream));
  }
  const bool is_captured = stream != nullptr && stream->is_capturing();
  PreparedModel& prepared = ready_for(inputs, sources, outputs.size(), device, is_captured);

  std::vector<Array> results;
  for (const std::optional<Array>& y : outputs) {
    const auto overlaps = [&](const Array& other) { return y->overlaps(other); };
    if (y) prepared.require_fit(results.size(), *y);
    const bool is_usable = y && is_port(*y) && std::ranges::none_of(sources, overlaps) &&
                           std::ranges::none_of(results, overlaps);
    results.push_back(is_usable ? *y : prepared.allocate_output(results.size(), pool, stream));
  }
  prepared.enqueue(sources, results, stream);
  for (size_t index = 0; index < outputs.size(); ++index) {
    if (!outputs[index]) outputs[index] = results[index];
    if (outputs[index]->data != results[index].data) copy(*outputs[index], results[index], stream);
  }
} catch (const Error& error) {
  fail(error.status() == Status::kInvalidModel ? kInvalid : error.status(), "{}: {}", node_.name,
       error.what());
}

void SingleOp::check() {
  for (const Ready& ready : ready_) ready.prepared->check();
}

}  // namespace reprise
