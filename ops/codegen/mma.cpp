#include "ops/codegen/mma.h"

#include <algorithm>
#include <array>

#include "runtime/support/text.h"

namespace reprise {
namespace {

constexpr std::array<Mma, 7> kMmas{{
    {DType::kFloat16, Math::kDefault, "f16.f16", 16, DType::kFloat32, 1},
    {DType::kBFloat16, Math::kDefault, "bf16.bf16", 16, DType::kFloat32, 1},
    {DType::kFloat32, Math::kDefault, "f16.f16", 16, DType::kFloat32, 3},
    {DType::kFloat32, Math::kTf32, "tf32.tf32", 8, DType::kFloat32, 1},
    {DType::kInt8, Math::kDefault, "s8.s8", 32, DType::kInt32, 1},
    {DType::kUInt8, Math::kDefault, "u8.s8", 32, DType::kInt32, 1},
    {DType::kFloat8E4M3FN, Math::kDefault, "e4m3.e4m3", 32, DType::kFloat32, 1},
}};

constexpr const char* kFragments = R"("r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]))";

/// {%first, ...}
std::string registers(int64_t first, int64_t count) {
  std::vector<std::string> names;
  for (int64_t i = first; i < first + count; ++i) names.push_back(text("%{}", i));
  return text("{{{}}}", join(names));
}

const char* sum_type(const Mma& mma) { return is_float(mma.accumulator) ? "f32" : "s32"; }

std::string accumulators(const Mma& mma, int64_t count) {
  const char* kind = is_float(mma.accumulator) ? "f" : "r";
  std::vector<std::string> operands;
  for (int64_t i = 0; i < count; ++i) operands.push_back(text("\"+{}\"(d[{}])", kind, i));
  return join(operands);
}

std::string mma_sync(const Mma& mma) {
  return text(R"(
  static RP_INLINE void mma_sync({0}* d, const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {{
    asm("mma.sync.aligned.m16n8k{1}.row.col.{8}.{2}.{8} {3}, {4}, {5}, {3};"
        : {6} : {7}, "r"(b0), "r"(b1));
  }})",
              type_name(mma.accumulator), mma.k, mma.ptx, registers(0, 4), registers(4, 4),
              registers(8, 2), accumulators(mma, 4), kFragments, sum_type(mma));
}

/// `transposes` are the instruction's last operands.
std::string wgmma(const char* name, const Mma& mma, int64_t n, bool takes_fragments,
                  const char* transposes) {
  const int64_t count = n / 2;
  const int64_t b = count + (takes_fragments ? 4 : 1);
  return text(R"(
  static RP_INLINE void {0}({1} (&d)[{2}], {3}, uint64_t b, bool accumulate) {{
    asm volatile("{{ .reg .pred p; setp.ne.b32 p, %{4}, 0; "
                 "wgmma.mma_async.sync.aligned.m64n{5}k{6}.{14}.{7} {8}, {9}, %{10}, p{15}{11}; }}"
                 : {12} : {13}, "l"(b), "r"(int(accumulate)));
  }})",
              name, type_name(mma.accumulator), count,
              takes_fragments ? "const uint32_t (&a)[4]" : "uint64_t a", b + 1, n, mma.k, mma.ptx,
              registers(0, count), takes_fragments ? registers(count, 4) : text("%{}", count), b,
              transposes, accumulators(mma, count), takes_fragments ? kFragments : R"("l"(a))",
              sum_type(mma), is_float(mma.accumulator) ? ", 1, 1" : "");
}

}  // namespace

const Mma* find_mma(DType dtype, Math math) {
  const auto* found = std::ranges::find_if(
      kMmas, [&](const Mma& mma) { return mma.dtype == dtype && mma.math == math; });
  return found == kMmas.end() ? nullptr : found;
}

std::string mma_source(std::string_view name, const Mma& mma, int64_t n) {
  const bool can_transpose = mma.k == 16;
  std::string instructions = mma_sync(mma);
  if (n > 0) {
    instructions += wgmma("wgmma", mma, n, false, can_transpose ? ", 0, 0" : "") +
                    wgmma("wgmma", mma, n, true, can_transpose ? ", 0" : "") +
                    (can_transpose ? wgmma("wgmma_nn", mma, n, true, ", 1") : "");
  }
  return text(
      "struct {} {{\n  using Element = {};\n  using Sum = {};\n"
      "  static constexpr int kK = {}, kTerms = {};{}\n}};\n",
      name, type_name(mma.dtype), type_name(mma.accumulator), mma.k, mma.terms, instructions);
}

}  // namespace reprise
