#include "kernels.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/variant.h>

#include <algorithm>

#include "dlpack.h"
#include "model.h"

namespace reprise::python {
namespace {

using Extent = std::variant<uint32_t, std::vector<uint32_t>>;
using Objects = std::vector<nb::object>;

struct Program {
  Handle<rp_program> handle;
};
struct Kernel {
  Handle<rp_kernel> handle;
};

void set_extent(uint32_t (&sizes)[3], const Extent& extent) {
  const std::vector given =
      extent.index() == 0 ? std::vector{std::get<0>(extent)} : std::get<1>(extent);
  require(!given.empty() && given.size() <= 3, "a grid, a block or a cluster has 1 to 3 sizes");
  require(std::ranges::count(given, 0) == 0, "a grid, a block or a cluster has no size of 0");
  std::ranges::copy(given, sizes);
}

Launch::Argument argument_from(nb::object object) {
  if (nb::isinstance<Condition>(object)) {
    const rp_condition value = nb::cast<Condition>(object).value;
    return {.bytes = {reinterpret_cast<const char*>(&value), sizeof(value)}};
  }
  if (nb::hasattr(object, "__dlpack__") &&
      !nb::isinstance(object, nb::module_::import_("numpy").attr("generic")))
    return {share(object)};
  if (nb::hasattr(object, "tobytes")) object = object.attr("tobytes")();
  if (!nb::isinstance<nb::bytes>(object))
    throw nb::type_error(
        "a kernel's argument is a tensor, a condition, bytes, or a NumPy scalar such as "
        "numpy.int32(3); Python's own numbers have no size");
  const auto bytes = nb::borrow<nb::bytes>(object);
  return {.bytes = {bytes.c_str(), bytes.size()}};
}

Launch configure(const Kernel& kernel, const Objects& arguments, const Extent& grid,
                 const Extent& block, const std::optional<Extent>& cluster, uint32_t shared_bytes,
                 bool starts_early) {
  Launch launch{kernel.handle,
                {.struct_size = sizeof(rp_launch),
                 .shared_bytes = shared_bytes,
                 .starts_early = starts_early ? 1 : 0}};
  set_extent(launch.settings.grid, grid);
  set_extent(launch.settings.block, block);
  if (cluster) set_extent(launch.settings.cluster, *cluster);
  for (const nb::object& argument : arguments) launch.arguments.push_back(argument_from(argument));
  return launch;
}

void make_program(Program* self, const std::string& source, const std::string& name,
                  const std::map<std::string, std::string>& headers,
                  const std::vector<std::string>& flags) {
  const Handle<rp_program> program =
      make(rp_program_release, rp_program_create, c_text(name), c_text(source));
  for (const auto& [header, contents] : headers)
    check(rp_program_add_header(program.get(), c_text(header), c_text(contents)));
  for (const std::string& flag : flags) check(rp_program_set(program.get(), "flag", c_text(flag)));
  new (self) Program{program};
}

nb::bytes compile(Program& program, const std::string& target) {
  check_without_gil([&] { return rp_program_compile(program.handle.get(), c_text(target)); });
  size_t size = 0;
  const void* cubin = rp_program_cubin(program.handle.get(), &size);
  return nb::bytes(cubin, size);
}

void make_binding(Binding* self, const Model& model, const Objects& inputs,
                  const Objects& outputs) {
  std::vector<Tensor> kept;
  const auto arrays_of = [&](const Objects& objects) {
    std::vector<rp_array*> arrays;
    for (const nb::object& object : objects)
      arrays.push_back(object.is_none() ? nullptr : kept.emplace_back(share(object)).get());
    return arrays;
  };
  const std::vector<rp_array*> from = arrays_of(inputs);
  const std::vector<rp_array*> to = arrays_of(outputs);
  new (self) Binding{make(rp_binding_release, rp_binding_create, model.handle.get(), from.data(),
                          from.size(), to.data(), to.size())};
}

}  // namespace

void bind_kernels(nb::module_& module) {
  const nb::class_<Condition> conditions(module, "Condition",
                                         "A kernel sets it with cudaGraphSetConditional.");
  nb::class_<Launch>(module, "Launch", "A kernel with its arguments and sizes.")
      .def(
          "run",
          [](const Launch& self, const Stream* stream) {
            self.use([&](const rp_launch* launch) {
              return rp_kernel_launch(launch, or_blocking(stream));
            });
          },
          "stream"_a = nb::none());
  nb::class_<Kernel>(module, "Kernel")
      .def("bind", configure, "arguments"_a, nb::kw_only(), "grid"_a, "block"_a,
           "cluster"_a = nb::none(), "shared_bytes"_a = 0, "starts_early"_a = false);
  nb::class_<Program>(module, "Program", "CUDA source, compiled by NVRTC through the disk cache.")
      .def("__init__", make_program, "source"_a, nb::kw_only(), "name"_a = "program.cu",
           "headers"_a = nb::dict(), "flags"_a = nb::tuple())
      .def("compile", compile, "target"_a,
           "The cubin for a GPU, or for an architecture such as sm_90, which needs no GPU.")
      .def_prop_ro("log", [](Program& self) { return to_str(rp_program_log(self.handle.get())); })
      .def(
          "kernel",
          [](Program& self, const std::string& name, const std::string& device) {
            return Kernel{make(rp_kernel_release, rp_program_kernel, self.handle.get(),
                               device_named(device), c_text(name))};
          },
          "name"_a, "device"_a = "cuda", "An extern \"C\" kernel, or one by its mangled name.");
  nb::class_<Binding>(module, "Binding", "A model that is prepared for particular tensors.")
      .def("__init__", make_binding, "model"_a, "inputs"_a, "outputs"_a)
      .def_prop_ro("outputs",
                   [](const Binding& self) {
                     std::vector<Tensor> all;
                     while (rp_array* array = rp_binding_output(self.handle.get(), all.size()))
                       all.emplace_back(rp_array_retain(array));
                     return all;
                   })
      .def(
          "run",
          [](Binding& self, const Stream* stream) {
            check(rp_binding_enqueue(self.handle.get(), or_blocking(stream)));
          },
          "stream"_a = nb::none(), kBlocks, "The stream may be one that is being captured.")
      .def(
          "check", [](Binding& self) { check(rp_binding_check(self.handle.get())); }, kBlocks,
          "Raises if a run since the last check met a bad index or divided by zero.");
}

}  // namespace reprise::python
