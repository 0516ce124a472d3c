#include "ops/primitives/primitives.h"
#include "ops/primitives/rows.h"

namespace reprise {

void scan_cpu(const CpuCall& call) {
  const auto& scan = call.as<Scan>();
  const bool multiplies = scan.kind == Folding::kProduct;
  const Strided& x = call.inputs[0];
  const Strided& out = call.outputs[0];
  visit_lane(x.dtype, [&]<class T>(T) {
    for_each_row<T>(x, [&](int64_t row, std::span<T> values) {
      // In double, so that a long row is as accurate as a GPU's tree of partial sums.
      using Total = std::conditional_t<kIsFloat<T>, double, T>;
      Total total = multiplies ? 1 : 0;
      for (T& value : values) {
        const Total before = total;
        total = multiplies ? fn::mul<Total>(total, value) : fn::add<Total>(total, value);
        value = static_cast<T>(scan.exclusive ? before : total);
      }
      store_lanes(x.dtype, values.data(), out.dtype,
                  out.data + row * x.columns() * size_of(out.dtype), x.columns());
    });
  });
}

void compact_cpu(const CpuCall& call) {
  const Strided& mask = call.inputs[0];
  int64_t count = 0;
  for (int64_t index = 0; index < mask.columns(); ++index) {
    if (mask.as<uint8_t>()[index * mask.strides[0]] != 0)
      call.outputs[0].as<int64_t>()[count++] = index;
  }
  *call.outputs[1].as<int64_t>() = count;
}

}  // namespace reprise
