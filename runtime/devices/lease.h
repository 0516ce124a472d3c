// How things outlive the work that uses them, without making their owner wait.
#pragma once

#include <mutex>
#include <vector>

#include "runtime/devices/stream.h"

namespace reprise {

/// Holds a thing and notes the streams that use it. When the lease ends, the thing lives on until
/// the work that they have by then is done. Thread-safe.
class Lease {
 public:
  explicit Lease(KeepAlive thing) : thing_(std::move(thing)) {}
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;
  ~Lease();

  /// A stream that is being captured hands the thing to its graph.
  void use_on(Stream& stream);
  /// For a stream that is known not to be.
  void note(Stream& stream);
  /// Later work on `stream` follows the work of the noted streams.
  void lead(Stream& stream) const;
  /// `other` is no longer needed by new work, but may be by the work of the noted streams.
  void retire(const KeepAlive& other) const noexcept;

  /// For an owner that can order the release on a stream itself: the one stream that may still be
  /// using the thing, which the lease then forgets. Null unless there is exactly one, on
  /// `device`.
  std::shared_ptr<Stream> take_only_stream(const Device& device);

 private:
  std::vector<std::shared_ptr<Stream>> streams() const;

  KeepAlive thing_;
  mutable std::mutex mutex_;
  std::vector<std::shared_ptr<Stream>> streams_;
};

/// Runs and destroys `work` on a thread of the library, in the order of the calls. It may block,
/// and may call CUDA.
void run_later(std::function<void()> work);

}  // namespace reprise
