#include "runtime/files/bus_errors.h"

#include <sys/mman.h>

#include <atomic>
#include <csignal>
#include <cstdint>
#include <utility>

namespace reprise {

/// The handler can take no lock, so slots form a list that only grows, and are reused.
struct BusErrorShield::Slot {
  std::atomic<bool> is_taken = true, was_hit = false;
  std::atomic<std::byte*> begin = nullptr;
  std::atomic<size_t> size = 0;
  Slot* next = nullptr;
};

namespace {

using Slot = BusErrorShield::Slot;

std::atomic<Slot*> slots = nullptr;
struct sigaction displaced = {};

Slot& take_slot() {
  for (Slot* slot = slots; slot != nullptr; slot = slot->next) {
    if (!slot->is_taken.exchange(true)) return *slot;
  }
  auto* slot = new Slot{.next = slots};
  while (!slots.compare_exchange_weak(slot->next, slot)) {
  }
  return *slot;
}

bool zero_mapping_at(const void* address) {
  for (Slot* slot = slots; slot != nullptr; slot = slot->next) {
    std::byte* begin = slot->begin;
    const size_t size = slot->size;
    const auto offset = reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(begin);
    if (begin == nullptr || offset >= size || begin != slot->begin) continue;
    slot->was_hit = true;
    return mmap(begin, size, PROT_READ, MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == begin;
  }
  return false;
}

void on_bus_error(int signal, siginfo_t* info, void* /*context*/) {
  const bool is_fault = info->si_code == BUS_ADRERR;
  if (is_fault && zero_mapping_at(info->si_addr)) return;
  // The displaced handler gets the signal back. It may pass it here again, and then it is fatal.
  const struct sigaction theirs = std::exchange(displaced, {});
  sigaction(signal, &theirs, nullptr);
  if (!is_fault) raise(signal);  // a fault recurs by itself
}

}  // namespace

BusErrorShield::BusErrorShield(std::span<std::byte> mapping) : slot_(take_slot()) {
  slot_.was_hit = false;
  slot_.size = mapping.size();
  slot_.begin = mapping.data();
  install_handler();
}

BusErrorShield::~BusErrorShield() {
  slot_.begin = nullptr;
  slot_.is_taken = false;
}

bool BusErrorShield::was_hit() const { return slot_.was_hit; }

void BusErrorShield::install_handler() {
  struct sigaction ours = {};
  ours.sa_sigaction = on_bus_error;
  ours.sa_flags = SA_SIGINFO | SA_ONSTACK;
  struct sigaction before = {};
  sigaction(SIGBUS, &ours, &before);
  if (before.sa_sigaction != on_bus_error) displaced = before;
}

}  // namespace reprise
