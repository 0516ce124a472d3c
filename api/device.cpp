#include "api/arrays.h"
#include "runtime/support/log.h"
#include "toolkit/devices_report.h"

using namespace reprise;
using api::device_of;
using api::given;
using api::guarded;
using api::produce;

namespace {

constexpr Status kInvalid = Status::kInvalidArgument;

Stream& queue(rp_stream* stream) { return *given(stream, "stream").stream; }

template <class Ask>
rp_status poll(const Ask& is_done) {
  bool done = false;
  const rp_status status = guarded([&] { done = is_done(); });
  return status == RP_OK && !done ? RP_PENDING : status;
}

}  // namespace

int rp_gpu_count() { return Device::gpu_count(); }

rp_status rp_device_get(const char* label, rp_device** device) {
  return produce(device, "device", [&] {
    Options options;
    options.set("device", &given(label, "label"));
    require(options.device != Options::DeviceKind::kAuto, kInvalid,
            "a device is cpu, cuda or cuda:N, not '{}'", label);
    if (options.device == Options::DeviceKind::kCpu) return api::handle_of(Device::cpu());
    return with_context(text("the device cuda:{} cannot be used", options.ordinal),
                        [&] { return api::handle_of(Device::gpu(options.ordinal)); });
  });
}

const char* rp_device_label(const rp_device* device) {
  return device != nullptr ? device_of(device).label.c_str() : nullptr;
}
const char* rp_device_name(const rp_device* device) {
  return device != nullptr ? device_of(device).name.c_str() : nullptr;
}
int rp_device_ordinal(const rp_device* device) {
  return device != nullptr ? device_of(device).ordinal : -1;
}

rp_status rp_device_property(const rp_device* device, rp_property property, int64_t* value) {
  return produce(value, "value", [&] {
    require(static_cast<unsigned>(property) <= RP_PROPERTY_NUMA_NODE, kInvalid,
            "{} is not an rp_property", static_cast<int>(property));
    return device_of(device).property(static_cast<Property>(property));
  });
}

rp_status rp_devices_report(char** json) {
  return produce(json, "json", [] { return api::copy_text(devices_report()); });
}

rp_status rp_stream_create(rp_device* device, int priority, rp_stream** stream) {
  return produce(stream, "stream",
                 [&] { return new rp_stream{device_of(device).make_stream(priority)}; });
}

rp_status rp_stream_wrap(rp_device* device, void* native, rp_stream** stream) {
  return produce(stream, "stream",
                 [&] { return new rp_stream{device_of(device).wrap_stream(native)}; });
}

void rp_stream_release(rp_stream* stream) {
  try {
    if (stream != nullptr) stream->stream->detach();
  } catch (const std::exception& error) {
    log(LogLevel::kDebug, "a stream's release could not follow its work: {}", error.what());
  }
  delete stream;
}

rp_device* rp_stream_device(const rp_stream* stream) {
  return stream != nullptr ? api::handle_of(stream->stream->device) : nullptr;
}
void* rp_stream_native(const rp_stream* stream) {
  return stream != nullptr ? stream->stream->native() : nullptr;
}

rp_status rp_stream_poll(rp_stream* stream) {
  return poll([&] { return queue(stream).is_done(); });
}

rp_status rp_stream_synchronize(rp_stream* stream) {
  return guarded([&] { queue(stream).synchronize(); });
}

rp_status rp_stream_wait_stream(rp_stream* stream, rp_stream* other) {
  return guarded([&] { queue(stream).wait(*given(other, "other").stream); });
}

rp_status rp_stream_copy(rp_stream* stream, void* to, const void* from, size_t bytes) {
  return guarded([&] {
    Stream& on = queue(stream);
    if (bytes > 0)
      on.copy(&given(static_cast<char*>(to), "to"), &given(static_cast<const char*>(from), "from"),
              bytes);
  });
}

rp_status rp_stream_add_callback(rp_stream* stream, rp_callback function, void* user,
                                 rp_callback release) {
  return guarded([&] {
    std::function<void()> callback = api::callback_of(function, user, release);
    queue(stream).call(std::move(callback));
  });
}

rp_status rp_event_create(rp_device* device, int timed, rp_event** event) {
  return produce(event, "event",
                 [&] { return new rp_event{device_of(device).make_event(timed != 0)}; });
}

void rp_event_release(rp_event* event) { delete event; }

void* rp_event_native(const rp_event* event) {
  return event != nullptr ? event->event->native() : nullptr;
}

rp_status rp_event_record(rp_event* event, rp_stream* stream) {
  return guarded([&] {
    const Device& device = given(event, "event").event->device;
    require(&device == &queue(stream).device, kInvalid,
            "the event is on {}, but the stream is on {}", device, queue(stream).device);
    queue(stream).record(event->event);
  });
}

rp_status rp_stream_wait_event(rp_stream* stream, rp_event* event) {
  return guarded([&] { queue(stream).wait(given(event, "event").event); });
}

rp_status rp_event_poll(rp_event* event) {
  return poll([&] { return given(event, "event").event->is_done(); });
}

rp_status rp_event_synchronize(rp_event* event) {
  return guarded([&] { given(event, "event").event->synchronize(); });
}

rp_status rp_event_elapsed(rp_event* start, rp_event* end, double* seconds) {
  return produce(seconds, "seconds", [&] {
    Event& first = *given(start, "start").event;
    Event& last = *given(end, "end").event;
    require(&first.device == &last.device, kInvalid, "one event is on {}, and one on {}",
            first.device, last.device);
    require(first.is_timed && last.is_timed, kInvalid, "only timed events give an elapsed time");
    first.synchronize();
    last.synchronize();
    return last.seconds_since(first);
  });
}
