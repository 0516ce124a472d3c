// The calls that need no model.
#include <array>

#include "api/boundary.h"
#include "runtime/support/log.h"
#include "runtime/support/threads.h"

using namespace reprise;
using api::given;
using api::guarded;

static_assert(static_cast<int>(Status::kInvalidArgument) == RP_INVALID_ARGUMENT &&
              static_cast<int>(Status::kInternal) == RP_INTERNAL_ERROR);

const char* rp_version() { return REPRISE_VERSION; }

const char* rp_status_name(rp_status status) {
  static constexpr std::array kNames = {
      "ok",          "pending",      "invalid argument", "invalid model", "unsupported",
      "bad request", "not prepared", "out of memory",    "no device",     "device lost",
      "cancelled",   "I/O error",    "internal error"};
  return static_cast<size_t>(status) < kNames.size() ? kNames.at(status) : "unknown status";
}

void rp_set_log_callback(rp_log_level least, rp_log_callback callback, void* user) {
  guarded([&] {
    const LogSink sink = [=](LogLevel level, const std::string& message) {
      callback(static_cast<rp_log_level>(level), message.c_str(), user);
    };
    set_log_sink(static_cast<LogLevel>(least), callback != nullptr ? sink : LogSink());
  });
}

rp_status rp_set_thread_count(int count) {
  return guarded([&] { set_thread_count(count); });
}

int rp_thread_count() { return thread_count(); }

const char* rp_dtype_name(rp_dtype dtype) {
  const std::optional<DType> known = dtype_from_code(dtype);
  return known ? to_string(*known) : "undefined";
}

size_t rp_dtype_size(rp_dtype dtype) {
  const std::optional<DType> known = dtype_from_code(dtype);
  return known ? size_of(*known) : 0;
}

rp_status rp_options_create(rp_options** options) {
  return guarded([&] {
    rp_options*& result = given(options, "options");
    result = new rp_options;
  });
}

void rp_options_release(rp_options* options) { delete options; }

rp_status rp_options_set(rp_options* options, const char* key, const char* value) {
  return guarded(
      [&] { given(options, "options").options.set(&given(key, "key"), &given(value, "value")); });
}

rp_status rp_options_set_constant(rp_options* options, const rp_tensor* tensor) {
  return guarded([&] {
    std::vector<InputView> views;
    api::view_inputs(&given(tensor, "tensor"), 1, views);
    const InputView& view = views[0];
    require(view.name != nullptr && view.kind == Form::Kind::kTensor && !view.on_device &&
                view.dtype != DType::kString && (view.data != nullptr || view.bytes() == 0),
            Status::kInvalidArgument, "a constant needs a name, and numbers in host memory");
    const Tensor copy = view.copy_to_host(Device::cpu());
    // Constants are folded and packed with no look at the bits that an input may leave set.
    for (std::byte& byte : std::span(copy.data(), view.dtype == DType::kBool ? copy.count() : 0))
      byte = std::min(byte, std::byte{1});
    if (const int bits = bit_width(view.dtype); bits < 8) {
      for (std::byte& byte : std::span(copy.data(), copy.count()))
        byte &= static_cast<std::byte>((1 << bits) - 1);
    }
    given(options, "options").options.constants[view.name] = copy;
  });
}
