// What CPU kernels are given, and what they share.
#pragma once

#include "ops/ir/program.h"

namespace reprise {

/// An operand with its sizes evaluated and its memory found. Strides count elements.
struct Strided {
  std::byte* data;
  DType dtype;
  Dims shape, strides;

  static Strided of(const Tensor& tensor);
  int64_t count() const { return element_count(shape); }
  int64_t columns() const { return shape.back(); }
  int64_t rows() const { return count() / columns(); }
  bool is_dense() const;
  /// The offset of the `index`th entry of the first `axes` axes, counted in row-major order.
  int64_t offset_of(int64_t index, size_t axes) const;

  template <class T>
  T* as() const {
    return reinterpret_cast<T*>(data);
  }
};

struct CpuCall {
  const Attributes& attributes;
  std::vector<Strided> inputs, outputs;
  Symbols symbols;

  template <class T>
  const T& as() const {
    return std::get<T>(attributes);
  }
};

/// Runs a step. `address` gives the start of a buffer. A bad index or divisor fails with
/// kBadRequest.
void run_on_cpu(const Step& step, Symbols symbols,
                const std::function<std::byte*(int buffer)>& address);
/// The result of a step whose inputs lie in `sources`, one for each.
Tensor compute_constant(const Step& step, std::span<const ConstantPtr> sources, const Dims& shape);
const char* describe(Fault fault);

/// The dtype in which values of `dtype` are computed: float32 for 16-bit floats.
DType arithmetic_dtype(DType dtype);
/// `from` as `dtype`: itself if it already is, else a dense copy that `keep` holds.
Strided as_dtype(const Strided& from, DType dtype, Tensor& keep);
Strided as_dense(const Strided& from, DType dtype, Tensor& keep);

/// Has `compute` fill a dense tensor of `dtype`, and writes the epilogue of that to the first
/// output.
void with_epilogue(const CpuCall& call, const Formula& epilogue, DType dtype,
                   const std::function<void(const Strided&)>& compute);

/// Calls `visitor` with float{} or double{}.
template <class Visitor>
void visit_real(DType dtype, Visitor&& visitor) {
  dtype == DType::kFloat64 ? visitor(double{}) : visitor(float{});
}

}  // namespace reprise
