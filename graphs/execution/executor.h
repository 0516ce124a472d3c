// Runs plans on a device. The engine reaches this through Executable.
#pragma once

#include "graphs/execution/residency.h"
#include "runtime/support/error.h"

namespace reprise {

/// The alignment that executors need of a request's buffers.
constexpr uintptr_t kPortAlignment = 16;

/// The addresses on the device of one request's inputs and outputs.
struct Ports {
  std::vector<void*> inputs, outputs;

  bool operator==(const Ports&) const = default;
  void* of(const Buffer& buffer) const {
    return (buffer.kind == Buffer::Kind::kInput ? inputs : outputs)[buffer.port];
  }
};

/// Between any two of host and device memory.
struct Copy {
  void* to;
  const void* from;
  int64_t bytes;
};

/// One launch's buffers, with the copies that come before and after its work.
struct Io {
  Ports ports;
  std::vector<Copy> copies_in, copies_out;
};

/// How the caller of a launch will wait for it.
enum class Wait {
  kAtOnce,
  kLater,
  kOnStream,  // on the stream that it gave, so wait() only reports the faults that have been met
};

/// A step found something wrong with the request.
class StepError : public Error {
 public:
  StepError(int step, const std::string& message)
      : Error(Status::kBadRequest, message), step(step) {}
  int step;
};

/// Which requests a replay serves.
enum class Sizes {
  kPlanned,
  kAny,  // all that Plan::resized takes
};

/// A plan, or the first nodes of one, in the form that the executor which built it runs.
class Replay {
 public:
  virtual ~Replay() = default;

  /// For that executor to call.
  virtual void enqueue(const Ports& ports, void* stream) = 0;
  /// Adds the plan's nodes to the capture in progress on `stream`, which only a GPU's can have.
  virtual void capture(const Ports& /*ports*/, Stream& /*stream*/) const {
    fail(Status::kInternal, "this work cannot be captured");
  }
};

/// A stream and an arena. It runs one launch at a time.
class Executor {
 public:
  virtual ~Executor() = default;

  /// For the first `node_count` nodes. The plan must have been through Residency::load.
  /// One that can be resized may be built by another thread, while launches go on.
  virtual std::unique_ptr<Replay> build(std::shared_ptr<const Plan> plan, size_t node_count,
                                        Sizes sizes) = 0;
  /// For a replay of any sizes, before its launch.
  virtual void resize(Replay& /*replay*/, const std::shared_ptr<const Sizing>& /*sizing*/) {
    fail(Status::kInternal, "this work cannot be resized");
  }

  /// On `stream`, or on the executor's own if that is null.
  virtual void launch(Replay& replay, const Io& io, void* stream, Wait when) = 0;
  virtual bool is_done() = 0;
  /// Throws what went wrong.
  virtual void wait() = 0;
  /// After the wait for a launch with Wait::kLater: ends its copies to host memory.
  virtual void deliver() {}
  /// From any thread. While it is set, a GPU cuts its loops short, and the CPU device stops at its
  /// next launch. If either did, wait() fails with kCancelled.
  virtual void set_stop(bool stop) = 0;

  /// A build may move it, but earlier replays still use the same memory.
  virtual std::byte* arena() = 0;
  /// Only when no replay is left. The next build takes memory again.
  virtual void release_arena() = 0;
};

/// With `self_check`, launches run in a random order that the plan's edges allow, and each buffer
/// is poisoned after its last reader.
std::unique_ptr<Executor> make_cpu_executor(Residency& residency, bool self_check);
std::unique_ptr<Executor> make_cuda_executor(Residency& residency);

/// Fails with kNoDevice if there is no such GPU, or none that the driver and NVRTC can serve.
Device& supported_gpu(int ordinal);
/// The versions that decide which kernel is fastest on a GPU. Asking opens the libraries.
std::string cuda_software();

}  // namespace reprise
