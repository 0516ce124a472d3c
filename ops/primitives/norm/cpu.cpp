#include "ops/primitives/map/cpu.h"

#include "ops/primitives/primitives.h"
#include "ops/primitives/rows.h"

namespace reprise {

void norm_cpu(const CpuCall& call) {
  const auto& norm = call.as<Norm>();
  const DType dtype = arithmetic_dtype(norm.prologue.dtype());
  with_epilogue(call, norm.epilogue, dtype, [&](const Strided& x) {
    run_formula(norm.prologue, call.inputs, nullptr, x, call.symbols);
    if (norm.keeps_input) run_formula(Formula::of_core(dtype), {}, &x, call.outputs[1], {});
    visit_real(dtype, [&]<class T>(T) {
      for_each_row<T>(x, [&](int64_t row, std::span<T> values) {
        const auto count = static_cast<double>(values.size());
        const double mean = norm.centred ? sum_in_double(values) / count : 0;
        const double squares =
            sum_in_double(values, [&](T value) { return (value - mean) * (value - mean); });
        const double scale = 1 / fn::sqrt(squares / count + norm.epsilon);
        T* out = x.as<T>() + row * x.columns();
        for (const T value : values) *out++ = static_cast<T>((value - mean) * scale);
      });
    });
  });
}

}  // namespace reprise
