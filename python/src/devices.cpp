#include "devices.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>

#include <map>
#include <mutex>

namespace reprise::python {

rp_device* device_named(const std::string& label) {
  rp_device* device = nullptr;
  check(rp_device_get(c_text(label), &device));
  return device;
}

rp_device* cpu() {
  static rp_device* const device = device_named("cpu");
  return device;
}

rp_pool* pool_of(rp_device* device) {
  rp_pool* pool = rp_device_pool(device);
  if (pool == nullptr) throw Failure(RP_NO_DEVICE, rp_last_error());
  return pool;
}

rp_stream* default_stream(rp_device* device) {
  if (!is_gpu(device)) return nullptr;
  static std::mutex mutex;
  static auto* streams = new std::map<rp_device*, rp_stream*>;  // tensors may outlive exit()
  const std::scoped_lock lock(mutex);
  rp_stream*& stream = (*streams)[device];
  if (stream == nullptr)
    check(rp_stream_wrap(device, reinterpret_cast<void*>(kDefaultStream), &stream));
  return stream;
}

Handle<rp_stream> wrap_stream(rp_device* device, intptr_t native) {
  if (is_gpu(device) && (native == 0 || native == kDefaultStream))
    return {Handle<rp_stream>(), default_stream(device)};
  return make(rp_stream_release, rp_stream_wrap, device, reinterpret_cast<void*>(native));
}

namespace {

intptr_t native_of(const Stream& stream) {
  return reinterpret_cast<intptr_t>(rp_stream_native(stream.handle.get()));
}

void bind_events(nb::class_<Event> events) {
  events
      .def(
          "__init__",
          [](Event* self, const std::string& device, bool timed) {
            new (self) Event{make(rp_event_release, rp_event_create, device_named(device), timed)};
          },
          "device"_a = "cuda", nb::kw_only(), "timed"_a = false)
      .def(
          "record",
          [](Event& self, Stream& stream) {
            check(rp_event_record(self.handle.get(), stream.handle.get()));
          },
          "stream"_a, kBlocks)
      .def(
          "is_done", [](Event& self) { return is_done(rp_event_poll(self.handle.get())); }, kBlocks)
      .def(
          "synchronize", [](Event& self) { check(rp_event_synchronize(self.handle.get())); },
          kBlocks)
      .def(
          "seconds_since",
          [](Event& self, Event& start) {
            double seconds = 0;
            check(rp_event_elapsed(start.handle.get(), self.handle.get(), &seconds));
            return seconds;
          },
          "start"_a, kBlocks, "Waits for both, which must be timed.");
}

void bind_streams(nb::class_<Stream> streams) {
  streams
      .def(
          "__init__",
          [](Stream* self, const std::string& device, int priority) {
            new (self)
                Stream{make(rp_stream_release, rp_stream_create, device_named(device), priority)};
          },
          "device"_a = "cuda", nb::kw_only(), "priority"_a = 0)
      .def_static(
          "wrap",
          [](intptr_t handle, const std::string& device) {
            return Stream{wrap_stream(device_named(device), handle)};
          },
          "handle"_a, "device"_a = "cuda", "Round a cudaStream_t, which must outlive the result.")
      .def_prop_ro("handle", native_of, "The cudaStream_t, or 0 on the CPU.")
      .def_prop_ro(
          "device",
          [](Stream& self) { return rp_device_label(rp_stream_device(self.handle.get())); })
      .def("__cuda_stream__", [](Stream& self) { return std::pair(0, native_of(self)); })
      .def(
          "is_done", [](Stream& self) { return is_done(rp_stream_poll(self.handle.get())); },
          kBlocks)
      .def(
          "synchronize", [](Stream& self) { check(rp_stream_synchronize(self.handle.get())); },
          kBlocks)
      .def(
          "wait_stream",
          [](Stream& self, Stream& other) {
            check(rp_stream_wait_stream(self.handle.get(), other.handle.get()));
          },
          "other"_a, kBlocks, "Later work on this stream follows what `other` has now.")
      .def(
          "wait_event",
          [](Stream& self, Event& event) {
            check(rp_stream_wait_event(self.handle.get(), event.handle.get()));
          },
          "event"_a, kBlocks)
      .def(
          "add_callback",
          [](Stream& self, const Callback::Function& function) {
            void* held = Callback::hold(function);
            check_without_gil([&] {
              return rp_stream_add_callback(self.handle.get(), Callback::call, held,
                                            Callback::release);
            });
          },
          "function"_a, "It runs in stream order, and must use neither CUDA nor Reprise.");
}

rp_memory_kind memory_kind_named(const std::string& name) {
  if (name == "pinned") return RP_MEMORY_KIND_PINNED;
  if (name == "managed") return RP_MEMORY_KIND_MANAGED;
  require(name == "device", "the kind must be one of device, pinned, managed");
  return RP_MEMORY_KIND_DEVICE;
}

void bind_pools(nb::class_<Pool> pools) {
  pools
      .def(
          "__init__",
          [](Pool* self, const std::string& device, const std::string& kind, uint64_t limit,
             std::optional<int> numa_node) {
            const rp_pool_options options{sizeof(rp_pool_options), memory_kind_named(kind), limit,
                                          numa_node ? 1 : 0, numa_node.value_or(0)};
            new (self) Pool{make(rp_pool_release, rp_pool_create, device_named(device), &options)};
          },
          "device"_a = "cuda", nb::kw_only(), "kind"_a = "device", "limit"_a = 0,
          "numa_node"_a = nb::none(), "`kind` is device, pinned or managed. A limit of 0 is none.")
      .def_static(
          "default",
          [](const std::string& device) {
            return Pool{own(pool_of(device_named(device)), rp_pool_release)};
          },
          "device"_a = "cuda", "Where tensors and results lie unless they are given another.")
      .def(
          "trim", [](Pool& self, uint64_t keep) { check(rp_pool_trim(self.handle.get(), keep)); },
          "keep_bytes"_a = 0, kBlocks, "Gives unused memory back to the system.");
  for (const auto& [name, which] :
       {std::pair("used_bytes", RP_POOL_USED_BYTES),
        std::pair("peak_used_bytes", RP_POOL_PEAK_USED_BYTES),
        std::pair("reserved_bytes", RP_POOL_RESERVED_BYTES),
        std::pair("allocations", RP_POOL_ALLOCATIONS), std::pair("limit", RP_POOL_LIMIT_BYTES)}) {
    pools.def_prop_ro(name, [statistic = which](const Pool& self) {
      uint64_t value = 0;
      check(rp_pool_get(self.handle.get(), statistic, &value));
      return value;
    });
  }
}

}  // namespace

void bind_devices(nb::module_& module) {
  bind_events({module, "Event", "A point in a stream's work."});
  bind_streams({module, "Stream", "Work in order. The CPU's streams do theirs at once."});
  bind_pools({module, "Pool", "A source of memory, with a limit and statistics."});
}

}  // namespace reprise::python
