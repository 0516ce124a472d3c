#include "runtime/devices/device.h"

namespace reprise {

Pool& Device::default_pool() {
  std::call_once(pool_made_, [this] { default_pool_ = make_pool({}); });
  return *default_pool_;
}

Stream& Device::default_stream() {
  std::call_once(stream_made_, [this] { default_stream_ = wrap_stream(nullptr); });
  return *default_stream_;
}

std::shared_ptr<Stream> Device::borrow_stream() {
  const std::scoped_lock lock(mutex_);
  if (spare_streams_.empty()) return make_stream(0);
  std::shared_ptr<Stream> stream = std::move(spare_streams_.back());
  spare_streams_.pop_back();
  return stream;
}

void Device::give_back(std::shared_ptr<Stream> stream) {
  const std::scoped_lock lock(mutex_);
  spare_streams_.push_back(std::move(stream));
}

}  // namespace reprise
