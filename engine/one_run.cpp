#include "engine/one_run.h"

#include <algorithm>
#include <cstring>

#include "engine/runner.h"
#include "loaders/onnx/variations.h"

namespace reprise {
namespace {

Tensor copy_of(DType dtype, const Dims& shape, const void* data) {
  if (dtype == DType::kString) {
    const std::span strings(static_cast<const char* const*>(data), element_count(shape));
    return Tensor::from_strings(shape, {strings.begin(), strings.end()});
  }
  Tensor tensor(dtype, shape);
  if (tensor.count() > 0) std::memcpy(tensor.data(), data, tensor.bytes());
  return tensor;
}

}  // namespace

HostRequest::HostRequest(Model& model, std::span<const InputView> given)
    : given_(given.begin(), given.end()) {
  Request request;
  request.assign(model.file(), given);
  require(request.has_all_data(), Status::kBadRequest, "the inputs {} need data",
          request.describe());
  for (const InputView& input : given) {
    Tensor& tensor = tensors_.emplace_back();
    if (input.kind != Form::Kind::kTensor) continue;
    tensor = Tensor(input.dtype, {input.shape.begin(), input.shape.end()});
    if (tensor.count() == 0) continue;
    if (input.on_device) {
      model.device().copy(tensor.data(), input.data, tensor.bytes());
    } else {
      std::memcpy(tensor.data(), input.data, tensor.bytes());
    }
  }
}

HostRequest HostRequest::in_float32() const {
  HostRequest wide = *this;
  for (Tensor& tensor : wide.tensors_) tensor = reprise::in_float32(tensor);
  return wide;
}

std::vector<InputView> HostRequest::views() const {
  std::vector<InputView> views = given_;
  for (size_t index = 0; index < views.size(); ++index) {
    const Tensor& tensor = tensors_[index];
    if (views[index].kind == Form::Kind::kTensor)
      views[index] = {views[index].name, tensor.dtype(), false, tensor.shape(), tensor.data()};
  }
  return views;
}

std::vector<NamedResult> run_once(const OnnxModel& file, Options options,
                                  const HostRequest& request) {
  // The file may have been cut short.
  std::erase_if(options.keep_float32, [&](const std::string& name) {
    return std::ranges::count(file.nodes, name, &Node::name) == 0;
  });
  Runner runner(std::make_shared<Model>([&] { return file; }, std::move(options)));
  const std::vector<InputView> views = request.views();
  std::vector<OutputView> places(file.outputs.size(), {false, nullptr, 0});
  runner.prepare(views);
  const Runner::Entry& entry = runner.submit(views, places, nullptr, true);
  runner.wait();
  places.insert(places.end(), runner.output_items().begin(), runner.output_items().end());

  std::vector<NamedResult> results;
  for (size_t port = 0; const Form& form : entry.variant->forms.outputs) {
    const std::string& name = file.outputs[port++].name;
    for (int item = 0; item < form.count; ++item) {
      const int index = form.first + item;
      results.push_back(
          {form.kind == Form::Kind::kTensor ? name : text("{}[{}]", name, item),
           copy_of(entry.output_dtype(index), entry.output_shapes[index], places[index].data)});
    }
  }
  return results;
}

}  // namespace reprise
