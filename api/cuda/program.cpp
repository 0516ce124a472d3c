#include <charconv>

#include "api/cuda/launch.h"
#include "toolkit/cuda/user_program.h"

using namespace reprise;
using api::given;
using api::guarded;
using api::produce;

struct rp_program {
  cuda::UserProgram program;
};

namespace {

int architecture_of(const Device& device) {
  cuda::require_gpu(device, "a program");
  return device.spec.architecture;
}

int architecture_of(const std::string& target) {
  if (target.starts_with("cuda")) {
    Options options;
    options.set("device", target);
    return architecture_of(Device::gpu(options.ordinal));
  }
  int number = 0;
  const char* end = target.data() + target.size();
  require(target.starts_with("sm_") && std::from_chars(target.data() + 3, end, number).ptr == end &&
              number > 0,
          Status::kInvalidArgument, "a program's target is such as cuda:0 or sm_90, not '{}'",
          target);
  return number;
}

}  // namespace

cuda::KernelCall api::call_of(const rp_launch* launch) {
  const rp_launch& asked = sized(launch, "launch");
  const auto sizes = [](std::span<const uint32_t, 3> xyz, uint32_t least_x) {
    return std::array{std::max(xyz[0], least_x), std::max(xyz[1], 1U), std::max(xyz[2], 1U)};
  };
  std::vector<cuda::KernelCall::Argument> arguments;
  for (const rp_argument& x : list_of(asked.arguments, asked.argument_count, "arguments")) {
    arguments.push_back({x.array != nullptr ? std::optional(x.array->array) : std::nullopt,
                         list_of(static_cast<const std::byte*>(x.value), x.bytes, "value")});
  }
  return {given(asked.kernel, "kernel").kernel,
          {sizes(asked.grid, 0), sizes(asked.block, 0), sizes(asked.cluster, 1), asked.shared_bytes,
           asked.starts_early != 0},
          std::move(arguments)};
}

rp_status rp_program_create(const char* name, const char* source, rp_program** program) {
  return produce(program, "program",
                 [&] { return new rp_program{{&given(name, "name"), &given(source, "source")}}; });
}

void rp_program_release(rp_program* program) { delete program; }

rp_status rp_program_add_header(rp_program* program, const char* name, const char* contents) {
  return guarded([&] {
    given(program, "program")
        .program.add_header(&given(name, "name"), &given(contents, "contents"));
  });
}

rp_status rp_program_set(rp_program* program, const char* key, const char* value) {
  return guarded(
      [&] { given(program, "program").program.set(&given(key, "key"), &given(value, "value")); });
}

rp_status rp_program_compile(rp_program* program, const char* target) {
  return guarded([&] {
    given(program, "program").program.compile(architecture_of(&given(target, "target")));
  });
}

const char* rp_program_log(const rp_program* program) {
  return program != nullptr ? program->program.result().log.c_str() : nullptr;
}

rp_pch_status rp_program_pch_status(const rp_program* program) {
  return program != nullptr ? static_cast<rp_pch_status>(program->program.result().pch)
                            : RP_PCH_NOT_ATTEMPTED;
}

int rp_program_was_cached(const rp_program* program) {
  return program != nullptr && program->program.result().was_cached ? 1 : 0;
}

const void* rp_program_cubin(const rp_program* program, size_t* bytes) {
  const size_t size = program != nullptr ? program->program.result().cubin.size() : 0;
  if (bytes != nullptr) *bytes = size;
  return size > 0 ? program->program.result().cubin.data() : nullptr;
}

rp_status rp_program_kernel(rp_program* program, rp_device* device, const char* name,
                            rp_kernel** kernel) {
  return produce(kernel, "kernel", [&] {
    Device& gpu = api::device_of(device);
    const std::string& cubin = given(program, "program").program.cubin(architecture_of(gpu));
    return new rp_kernel{std::make_shared<cuda::Kernel>(gpu, cubin, &given(name, "name"))};
  });
}

void rp_kernel_release(rp_kernel* kernel) { delete kernel; }

rp_status rp_kernel_launch(const rp_launch* launch, rp_stream* stream) {
  return guarded([&] { api::call_of(launch).launch(api::stream_of(stream)); });
}
