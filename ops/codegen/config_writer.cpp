#include "ops/codegen/config_writer.h"

#include "runtime/support/text.h"

namespace reprise {

void ConfigWriter::constant(std::string_view name, int64_t value) {
  declare(text("static constexpr int {} = {};\n", name, value));
}

void ConfigWriter::flag(std::string_view name, bool value) {
  declare(text("static constexpr bool {} = {};\n", name, value));
}

void ConfigWriter::alias(std::string_view name, DType dtype) {
  declare(text("using {} = {};\n", name, type_name(dtype)));
}

KernelSource ConfigWriter::source(std::string_view file, std::string_view kernel,
                                  size_t tensor_maps) const {
  std::string parameters = "const __grid_constant__ Kernel::Args args";
  std::string arguments = "args";
  for (size_t map = 0; map < tensor_maps; ++map) {
    parameters += text(", const __grid_constant__ TensorMap map{}", map);
    arguments += text(", map{}", map);
  }
  return {std::string(file), std::string(kernel),
          text(R"(#include "ops/device/kernel.h"
#include "ops/device/pdl.cuh"

namespace reprise::RP_ENTRY {{
struct Config {{
{0}}};

using Kernel = {1}<Config>;
extern "C" __global__ __launch_bounds__(Kernel::kThreads, kMinBlocksOf<Kernel>)
void RP_ENTRY({2}) {{
  let_next_kernel_start_early(args);
  Kernel::run({3});
}}
}}
)",
               members_, kernel, parameters, arguments)};
}

}  // namespace reprise
