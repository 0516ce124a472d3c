#pragma once

#include "runtime/devices/array.h"
#include "runtime/devices/device.h"

namespace reprise {

/// The stream for one call's work: the caller's, or a borrowed one if the call blocks.
class Submission {
 public:
  /// Work for the CPU may go on any stream, and work for a GPU only on one of its own.
  Submission(Stream* given, Device& device);
  Submission(const Submission&) = delete;
  Submission& operator=(const Submission&) = delete;
  ~Submission();

  Stream& stream() const { return *stream_; }
  /// If the call blocks, its work also follows what other streams do with the array.
  void use(const Array& array) const;
  /// Waits, if the call blocks.
  void finish();

 private:
  std::shared_ptr<Stream> borrowed_;
  Stream* stream_;
  bool is_finished_ = false;
};

/// The device that all these arrays are on, which is the dispatch key. `names` has one for each.
Device& common_device(std::span<const Array> arrays, std::span<const std::string> names);

}  // namespace reprise
