// To read a mapped file beyond its end raises SIGBUS, and anyone may cut a file short.
#pragma once

#include <cstddef>
#include <span>

namespace reprise {

/// While one lives, such a read turns the whole mapping into zeros instead of ending the process.
class BusErrorShield {
 public:
  explicit BusErrorShield(std::span<std::byte> mapping);
  BusErrorShield(const BusErrorShield&) = delete;
  BusErrorShield& operator=(const BusErrorShield&) = delete;
  ~BusErrorShield();

  bool was_hit() const;
  /// Call this before reading, since the host program may have set a handler of its own. That one
  /// still gets every other SIGBUS.
  static void install_handler();

  struct Slot;

 private:
  Slot& slot_;
};

}  // namespace reprise
