#pragma once

#include "runtime/cuda/gpu.h"
#include "runtime/devices/node_kind.h"

namespace reprise::cuda {

/// The side of a capture that knows its graph, where that is one of ours.
class Recording {
 public:
  virtual ~Recording() = default;
  /// Once it is not, its streams are ordinary ones.
  virtual bool is_open() const = 0;
  virtual void require_allowed(NodeKind kind) const = 0;
  virtual void keep(KeepAlive thing) = 0;
  virtual void keep_storage(const std::shared_ptr<Storage>& storage) = 0;
};

class GpuStream final : public reprise::Stream {
 public:
  /// `owned` is empty for a stream that the caller or `recording` owns.
  GpuStream(Device& gpu, CUstream handle, cuda::Stream owned,
            std::shared_ptr<Recording> recording = {});

  void* native() const override { return handle_; }
  bool is_capturing() const override;
  bool is_done() override;
  void synchronize() override;
  void record(const std::shared_ptr<reprise::Event>& event) override;
  void wait(const std::shared_ptr<reprise::Event>& event) override;
  void wait(reprise::Stream& other) override;
  void call(std::function<void()> work) override;
  void copy(void* to, const void* from, size_t bytes) override;
  void keep(KeepAlive thing) override;
  void keep_storage(const std::shared_ptr<Storage>& storage) override;
  void detach() override;

  /// Null unless it is part of a capture into one of our graphs.
  std::shared_ptr<Recording> recording() const {
    return recording_ && recording_->is_open() ? recording_ : nullptr;
  }

 private:
  /// Whether the work will be a node, which must then be allowed where it is going.
  bool captures(NodeKind kind) const;

  std::atomic<CUstream> handle_;
  cuda::Stream owned_;
  std::shared_ptr<Recording> recording_;
};

inline CUstream handle_of(const reprise::Stream& stream) {
  return static_cast<CUstream>(stream.native());
}
inline CUevent handle_of(const reprise::Event& event) {
  return static_cast<CUevent>(event.native());
}

/// Later work on `stream` follows what `other` has now. The context of `other` must be current.
void order_after(CUstream stream, CUstream other);
/// For a callback node whose argument is a std::function<void()>.
void call_function(void* function);

}  // namespace reprise::cuda
