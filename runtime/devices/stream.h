#pragma once

#include <functional>
#include <memory>
#include <string>

namespace reprise {

class Device;
class Storage;

/// Something that is held only so that it stays alive.
using KeepAlive = std::shared_ptr<const void>;

class Event {
 public:
  Event(Device& device, bool is_timed) : device(device), is_timed(is_timed) {}
  virtual ~Event() = default;

  virtual void* native() const = 0;
  virtual bool is_done() = 0;
  virtual void synchronize() = 0;
  /// Both are timed, recorded and done, and of one device.
  virtual double seconds_since(const Event& start) const = 0;

  Device& device;
  const bool is_timed;
};

/// Work in order. The CPU's streams do theirs at once. Thread-safe.
class Stream : public std::enable_shared_from_this<Stream> {
 public:
  explicit Stream(Device& device) : device(device) {}
  virtual ~Stream() = default;

  virtual void* native() const = 0;
  /// Whether its work becomes nodes of a graph, in place of running.
  virtual bool is_capturing() const = 0;
  virtual bool is_done() = 0;
  virtual void synchronize() = 0;

  /// The event must be of the same device.
  virtual void record(const std::shared_ptr<Event>& event) = 0;
  virtual void wait(const std::shared_ptr<Event>& event) = 0;
  virtual void wait(Stream& other) = 0;
  /// `work` runs on the host, and must not call CUDA. It is destroyed where it may.
  virtual void call(std::function<void()> work) = 0;
  /// Between any two of host and device memory.
  virtual void copy(void* to, const void* from, size_t bytes) = 0;

  /// Until the work that the stream has now is done; in a capture, for as long as the graph.
  virtual void keep(KeepAlive thing) = 0;
  /// In a capture: the graph's nodes use this storage.
  virtual void keep_storage(const std::shared_ptr<Storage>& storage) { keep(storage); }
  /// Stops using a stream that the caller owns. What waits for its work still does.
  virtual void detach() {}

  Device& device;
};

}  // namespace reprise
