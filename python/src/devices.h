// Devices, which Python names by their labels, and their streams, events and pools.
#pragma once

#include <reprise/pool.h>

#include "handles.h"

namespace reprise::python {

struct Stream {
  Handle<rp_stream> handle;
};
struct Event {
  Handle<rp_event> handle;
};
struct Pool {
  Handle<rp_pool> handle;
};

/// cudaStreamLegacy, and DLPack's number for that stream.
constexpr intptr_t kDefaultStream = 1;

rp_device* device_named(const std::string& label);
rp_device* cpu();
inline bool is_gpu(const rp_device* device) { return rp_device_ordinal(device) >= 0; }
rp_pool* pool_of(rp_device* device);

/// A GPU's legacy default stream, which lasts as long as the process. Null for the CPU.
rp_stream* default_stream(rp_device* device);
/// Round a cudaStream_t of a GPU.
Handle<rp_stream> wrap_stream(rp_device* device, intptr_t native);

inline rp_stream* or_blocking(const Stream* stream) {
  return stream != nullptr ? stream->handle.get() : nullptr;
}

}  // namespace reprise::python
