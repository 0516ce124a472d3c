#include "toolkit/prepared_model.h"

#include "graphs/cuda/graph.h"
#include "runtime/cuda/gpu_stream.h"

namespace reprise {

void emit_into_capture(const Replay& replay, const Ports& ports, Stream& stream) {
  const cuda::OnGpu current(stream.processor);
  static_cast<const cuda::GraphReplay&>(replay).emit_into_capture(ports, cuda::handle_of(stream));
}

}  // namespace reprise
