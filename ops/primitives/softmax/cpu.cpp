#include "ops/primitives/primitives.h"
#include "ops/primitives/rows.h"

namespace reprise {

void softmax_cpu(const CpuCall& call) {
  const auto& softmax = call.as<Softmax>();
  const Strided& out = call.outputs[0];
  visit_real(out.dtype, [&]<class T>(T) {
    for_each_row<T>(call.inputs[0], [&](int64_t row, std::span<T> values) {
      softmax_row(values, softmax.log, softmax.zero_masked_rows);
      store_lanes(out.dtype, values.data(), out.dtype,
                  out.data + row * out.columns() * size_of(out.dtype), out.columns());
    });
  });
}

}  // namespace reprise
