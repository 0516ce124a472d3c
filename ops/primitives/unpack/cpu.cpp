#include "ops/primitives/unpack/cpu.h"

#include "ops/primitives/primitives.h"
#include "ops/primitives/rows.h"

namespace reprise {

void unpack_row(const Unpack& unpack, std::span<const Strided> operands, int64_t row, float* out) {
  const int64_t pieces = operands[0].columns() / Unpack::kPieceBytes;
  std::vector<float> factors(2 * pieces, static_cast<float>(1 << (unpack.bits - 1)));
  for (int slot = 0; slot < (unpack.has_zeros ? 2 : 1); ++slot) {
    const Strided& from = operands[1 + slot];
    load_lanes(from.dtype, from.data + row * from.columns() * size_of(from.dtype), 1,
               &factors[slot * pieces], pieces);
  }
  const uint8_t* codes = operands[0].as<uint8_t>() + row * operands[0].columns();
  for (int64_t piece = 0; piece < pieces; ++piece, codes += Unpack::kPieceBytes) {
    const auto weight = [scale = factors[piece], zero = factors[pieces + piece]](int code) {
      return (static_cast<float>(code) - zero) * scale;
    };
    for (const uint8_t byte : std::span(codes, Unpack::kPieceBytes)) {
      if (unpack.bits == 4) *out++ = weight(byte & 15);
      *out++ = weight(unpack.bits == 4 ? byte >> 4 : byte);
    }
  }
}

void unpack_cpu(const CpuCall& call) {
  constexpr int64_t kGrainWeights = 1 << 16;
  const Strided& out = call.outputs[0];
  const int64_t depth = out.columns();
  parallel_for(out.rows(), kGrainWeights / depth, [&](int64_t begin, int64_t end) {
    std::vector<float> values(depth);
    for (int64_t row = begin; row < end; ++row) {
      unpack_row(call.as<Unpack>(), call.inputs, row, values.data());
      store_lanes(DType::kFloat32, values.data(), out.dtype,
                  out.data + row * depth * size_of(out.dtype), depth);
    }
  });
}

}  // namespace reprise
