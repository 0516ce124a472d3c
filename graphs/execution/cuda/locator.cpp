#include "graphs/execution/cuda/locator.h"

namespace reprise::cuda {

Locator::Locator(const Plan& plan, Residency& residency, const ExecutorMemory& memory, Ports ports)
    : memory(memory), ports(std::move(ports)), plan_(plan) {
  for (const Buffer& buffer : plan.buffers)
    constants_.push_back(buffer.constant ? as_address(residency.address_of(*buffer.constant)) : 0);
}

CUdeviceptr Locator::operator()(const Address& address) const {
  if (address.buffer == Address::kNowhere) return 0;
  if (address.buffer == Address::kStatusWord) return memory.status_word;
  if (address.buffer == Address::kCancelFlag) return memory.cancel_flag;
  const Buffer& buffer = plan_.buffers[address.buffer];
  const CUdeviceptr start =
      buffer.is_callers() ? as_address(ports.of(buffer))
      : buffer.kind == Buffer::Kind::kConstant
          ? constants_[address.buffer]
          : memory.arena + std::max<int64_t>(sizing().offsets[address.buffer], 0);
  return start + address.offset.evaluate(symbols());
}

uint64_t Locator::value_of(const Word& word) const {
  const auto* address = std::get_if<Address>(&word);
  return address != nullptr ? (*this)(*address) : std::get<Size>(word).evaluate(symbols());
}

}  // namespace reprise::cuda
