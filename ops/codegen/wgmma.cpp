#include "ops/codegen/wgmma.h"

#include "runtime/support/text.h"

namespace reprise {
namespace {

struct Spelling {
  std::string instruction;  // up to and including its accumulators
  std::string outputs;
};

Spelling spell(DType dtype, int64_t columns) {
  std::vector<std::string> registers;
  std::vector<std::string> outputs;
  for (int64_t i = 0; i < columns / 2; ++i) {
    registers.push_back(text("%{}", i));
    outputs.push_back(text("\"+f\"(d[{}])", i));
  }
  return {text("wgmma.mma_async.sync.aligned.m64n{0}k16.f32.{1}.{1} {{{2}}}", columns,
               dtype == DType::kFloat16 ? "f16" : "bf16", join(registers)),
          join(outputs)};
}

}  // namespace

std::string wgmma_from_shared(std::string_view name, DType dtype, int64_t columns) {
  const auto [instruction, outputs] = spell(dtype, columns);
  const int64_t next = columns / 2;
  return text(R"(RP_INLINE void {}(float (&d)[{}], uint64_t a, uint64_t b, bool accumulate) {{
  asm volatile("{{ .reg .pred p; setp.ne.b32 p, %{}, 0; {}, %{}, %{}, p, 1, 1, 0, 0; }}"
               : {} : "l"(a), "l"(b), "r"(int(accumulate)));
}}
)",
              name, next, next + 2, instruction, next, next + 1, outputs);
}

std::string wgmma_from_registers(std::string_view name, DType dtype, int64_t columns) {
  const auto [instruction, outputs] = spell(dtype, columns);
  const int64_t next = columns / 2;
  return text(R"(RP_INLINE void {}(float (&d)[{}], const uint32_t (&a)[4], uint64_t b) {{
  asm volatile("{}, {{%{}, %{}, %{}, %{}}}, %{}, 1, 1, 1, 1;"
               : {} : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b));
}}
)",
              name, next, instruction, next, next + 1, next + 2, next + 3, next + 4, outputs);
}

}  // namespace reprise
