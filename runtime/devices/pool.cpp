#include "runtime/devices/pool.h"

#include <algorithm>

#include "runtime/support/error.h"

namespace reprise {

Pool::Block::~Block() {
  if (data != nullptr) {
    pool->give_back(data, last_user.get());
  } else {
    pool->charged_ -= bytes;
  }
  pool->used_ -= bytes;
}

std::shared_ptr<Pool::Block> Pool::count(uint64_t bytes, const std::function<std::byte*()>& get) {
  auto block = std::make_shared<Block>(shared_from_this());
  uint64_t before = used_;
  do {
    require(options.limit == 0 || bytes <= options.limit - before, Status::kOutOfMemory,
            "{} more bytes would pass the pool's limit of {}, of which {} are in use", bytes,
            options.limit, before);
  } while (!used_.compare_exchange_weak(before, before + bytes));
  try {
    block->data = get();
  } catch (...) {
    used_ -= bytes;
    throw;
  }
  block->bytes = bytes;
  for (uint64_t peak = peak_; peak < before + bytes;)
    peak_.compare_exchange_weak(peak, before + bytes);
  ++allocations_;
  return block;
}

std::shared_ptr<Pool::Block> Pool::allocate(uint64_t bytes, Stream* stream) {
  const auto get = [&] { return take(std::max<uint64_t>(bytes, 1), stream); };
  return count(bytes, std::cref(get));
}

std::shared_ptr<std::byte> Pool::allocate(uint64_t bytes) {
  const std::shared_ptr<Block> block = allocate(bytes, nullptr);
  return {block, block->data};
}

KeepAlive Pool::charge(uint64_t bytes) {
  KeepAlive block = count(bytes, [] { return nullptr; });
  charged_ += bytes;
  return block;
}

}  // namespace reprise
