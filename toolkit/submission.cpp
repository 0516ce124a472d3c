#include "toolkit/submission.h"

#include "runtime/support/error.h"
#include "runtime/support/log.h"

namespace reprise {

Submission::Submission(Stream* given, Device& device)
    : borrowed_(given == nullptr ? device.borrow_stream() : nullptr),
      stream_(given == nullptr ? borrowed_.get() : given) {
  require(device.is_cpu() || &stream_->device == &device, Status::kInvalidArgument,
          "the work is for {}, but the stream is on {}", device, stream_->device);
}

Submission::~Submission() {
  if (!borrowed_) return;
  try {
    if (!is_finished_) finish();  // the work may be using memory that the caller only lent
    stream_->device.give_back(std::move(borrowed_));
  } catch (const std::exception& error) {
    log(LogLevel::kDebug, "the work of a call that failed did too: {}", error.what());
  }
}

void Submission::use(const Array& array) const {
  if (borrowed_ || stream_->device.is_cpu()) array.storage->lease.lead(*stream_);
  array.storage->use_on(*stream_);
}

void Submission::finish() {
  is_finished_ = true;
  if (borrowed_) stream_->synchronize();
}

Device& common_device(std::span<const Array> arrays, std::span<const std::string> names) {
  for (size_t index = 1; index < arrays.size(); ++index) {
    require(&arrays[index].device() == &arrays[0].device(), Status::kInvalidArgument,
            "{} is on {}, but {} is on {}", names[0], arrays[0].device(), names[index],
            arrays[index].device());
  }
  return arrays[0].device();
}

}  // namespace reprise
