#include "ops/primitives/cpu.h"

#include <cstring>

#include "ops/ir/registry.h"
#include "ops/primitives/map/cpu.h"
#include "ops/primitives/quantise/cpu.h"

namespace reprise {

Strided Strided::of(const Tensor& tensor) {
  return {tensor.data(), tensor.dtype(), tensor.shape(), dense_strides(tensor.shape())};
}

bool Strided::is_dense() const {
  int64_t span = 1;
  for (size_t axis = shape.size(); axis-- > 0; span *= shape[axis]) {
    if (shape[axis] != 1 && strides[axis] != span) return false;
  }
  return true;
}

int64_t Strided::offset_of(int64_t index, size_t axes) const {
  int64_t offset = 0;
  for (size_t axis = axes; axis-- > 0; index /= shape[axis])
    offset += index % shape[axis] * strides[axis];
  return offset;
}

void run_on_cpu(const Step& step, Symbols symbols, const std::function<std::byte*(int)>& address) {
  const auto bind = [&](const Operand& operand) {
    return Strided{
        address(operand.buffer) + operand.offset.evaluate(symbols) * size_of(operand.dtype),
        operand.dtype, evaluate(operand.shape, symbols), evaluate(operand.strides, symbols)};
  };
  CpuCall call{step.attributes, {}, {}, symbols};
  for (const Operand& input : step.inputs) call.inputs.push_back(bind(input));
  for (const Operand& output : step.outputs) call.outputs.push_back(bind(output));
  if (step.outputs.empty() || step.outputs[0].is_dense())
    return registry().cpu(step.attributes)(call);
  // Kernels store densely, and this is a part of a concatenation, with gaps between its rows.
  const Strided part = call.outputs[0];
  const Tensor dense(part.dtype, part.shape);
  call.outputs[0] = Strided::of(dense);
  registry().cpu(step.attributes)(call);
  const int64_t bytes = size_of(part.dtype);
  const int64_t row_bytes = part.columns() * bytes;
  const int64_t pitch =
      step.outputs[0].merged_stride(0, step.outputs[0].rank() - 1)->evaluate(symbols);
  for (int64_t row = 0; row * row_bytes < dense.bytes(); ++row)
    std::memcpy(part.data + row * pitch * bytes, dense.data() + row * row_bytes, row_bytes);
}

Tensor compute_constant(const Step& step, std::span<const ConstantPtr> sources, const Dims& shape) {
  std::map<int, Tensor> tensors;
  for (size_t slot = 0; slot < sources.size(); ++slot) {
    const int buffer = step.inputs[slot].buffer;
    if (!tensors.contains(buffer)) tensors[buffer] = sources[slot]->make();
  }
  const Operand& result = step.outputs[0];
  tensors[result.buffer] = Tensor(result.dtype, shape);
  run_on_cpu(step, {}, [&](int buffer) { return tensors.at(buffer).data(); });
  return tensors.at(result.buffer);
}

const char* describe(Fault fault) {
  if (fault == kOverflow) return "a value is too large for the precision fp16";
  return fault == kBadIndex ? "an index is out of range" : "an integer is divided by zero";
}

DType arithmetic_dtype(DType dtype) { return is_half_width(dtype) ? DType::kFloat32 : dtype; }

Strided as_dtype(const Strided& from, DType dtype, Tensor& keep) {
  return from.dtype == dtype ? from : as_dense(from, dtype, keep);
}

Strided as_dense(const Strided& from, DType dtype, Tensor& keep) {
  if (from.is_dense() && from.dtype == dtype) return from;
  keep = Tensor(dtype, from.shape);
  run_formula(Formula::of_input(from.dtype), {&from, 1}, nullptr, Strided::of(keep), {});
  return Strided::of(keep);
}

void with_epilogue(const CpuCall& call, const Formula& epilogue, DType dtype,
                   const std::function<void(const Strided&)>& compute) {
  const Strided& output = call.outputs[0];
  const Tensor scratch = output.dtype == dtype ? Tensor() : Tensor(dtype, output.shape);
  const Strided result = output.dtype == dtype ? output : Strided::of(scratch);
  compute(result);
  if (const Formula* copy = copy_of(call.attributes)) {
    const Tensor memory(arithmetic_dtype(output.dtype), output.shape);
    const Strided unrounded = Strided::of(memory);
    run_formula(epilogue, call.inputs, &result, unrounded, call.symbols);
    run_formula(*copy, {}, &unrounded, call.outputs.back(), call.symbols);
    return run_formula(Formula::of_core(unrounded.dtype), {}, &unrounded, output, {});
  }
  if (!epilogue.is_identity() || output.dtype != dtype)
    run_formula(epilogue, call.inputs, &result, output, call.symbols);
  if (finds_range(call.attributes)) store_range(output, call.outputs.back());
}

}  // namespace reprise
