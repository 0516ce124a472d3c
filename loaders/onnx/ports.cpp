#include "loaders/onnx/ports.h"

#include "loaders/onnx/limits.h"

namespace reprise {
namespace {

using Kind = Form::Kind;

/// Makes the flat inputs. Each dimension that the file leaves open is a symbol, numbered by its
/// place among them all.
class InputMaker {
 public:
  InputMaker(Builder& b, const std::vector<Dims>& shapes) : b_(b), shapes_(shapes) {
    for (const Dims& shape : shapes)
      first_symbols_.push_back(first_symbols_.back() + static_cast<int>(shape.size()));
  }

  Binding value(const Port& port, const Form& form) {
    if (form.kind == Kind::kEmpty) return Nothing{};
    if (form.kind == Kind::kTensor) return tensor(form.first, port);
    Sequence sequence{{}, form.kind == Kind::kMap};
    for (int index = form.first; index < form.first + form.count; ++index) {
      const bool is_keys = sequence.holds_maps && index == form.first;
      sequence.items.push_back(tensor(index, {port.name, is_keys ? port.key_dtype : port.dtype}));
    }
    if (sequence.holds_maps) b_.guards.equal(sequence.items[0]->dim(0), sequence.items[1]->dim(-1));
    return sequence;
  }

  Value* tensor(int index, const Port& port) {
    with_context(text("the input '{}'", port.name), [&] { check_rank(shapes_[index].size()); });
    Shape shape;
    for (int symbol = first_symbols_[index]; const int64_t dim : shapes_[index]) {
      const size_t axis = shape.size();
      const Size size = port.dims && (*port.dims)[axis] >= 0 ? dim : Size::symbol(symbol, dim);
      // Files do reuse a name for sizes that differ, so a shared name is only worth a guard.
      if (port.dims && !port.dim_names[axis].empty())
        b_.guards.equal(named_.emplace(port.dim_names[axis], size).first->second, size);
      if (dim == 0) b_.guards.fix(size);
      shape.push_back(b_.guards.simplified(size));
      ++symbol;
    }
    return b_.input(index, port.dtype.value(), shape);
  }

 private:
  Builder& b_;
  const std::vector<Dims>& shapes_;
  std::vector<int> first_symbols_{0};
  std::map<std::string, Size> named_;
};

}  // namespace

RequestInputs add_inputs(Builder& b, const OnnxModel& model, const std::vector<Dims>& shapes,
                         const PortForms* forms) {
  InputMaker maker(b, shapes);
  RequestInputs inputs;
  int index = 0;
  for (const Port& port : model.inputs) {
    const Form form = forms != nullptr ? forms->inputs[index] : Form{Kind::kTensor, index, 1};
    inputs.named.emplace_back(port.name, maker.value(port, form));
    ++index;
  }
  if (forms == nullptr) return inputs;
  for (const Port& port : model.overridable) {
    if (const Form& form = forms->inputs[index++]; form.kind != Kind::kEmpty)
      inputs.named.emplace_back(port.name, maker.value(port, form));
  }
  if (model.draws_random_numbers)
    inputs.random_state = b.input(static_cast<int>(shapes.size()) - 1, DType::kUInt64, {2});
  return inputs;
}

std::vector<Value*> flatten(Builder& b, const std::vector<Binding>& outputs, Forms& forms) {
  std::vector<Value*> tensors(outputs.size());
  forms.assign(outputs.size(), {Kind::kEmpty});
  for (int port = 0; port < std::ssize(outputs); ++port) {
    if (const auto* tensor = std::get_if<Value*>(&outputs[port])) {
      tensors[port] = *tensor;
      forms[port] = {Kind::kTensor, port, 1};
      continue;
    }
    tensors[port] = b.constant(Tensor(DType::kUInt8, {0}));
    if (const auto* sequence = std::get_if<Sequence>(&outputs[port])) {
      forms[port] = {sequence->holds_maps ? Kind::kMap : Kind::kSequence,
                     static_cast<int>(tensors.size()), static_cast<int>(sequence->items.size())};
      tensors.insert(tensors.end(), sequence->items.begin(), sequence->items.end());
    }
  }
  return tensors;
}

}  // namespace reprise
