// A vendor trait (see ops/device/nvidia.cuh) that runs a kernel body on the host, with a thread
// for each of a block's threads.
#pragma once

#include <array>
#include <barrier>
#include <deque>
#include <thread>
#include <vector>

namespace reprise {

template <int kLanes>
class HostVendor {
 public:
  static constexpr int kWarpSize = kLanes;

  static int thread() { return thread_; }
  static int block() { return block_; }
  static void sync_block() { shared_->barrier.arrive_and_wait(); }
  static void wait_for_inputs() {}

  /// Only the lanes of one warp meet here, so a body that counts on more goes wrong.
  template <class T>
  static T shuffle_xor(const T& value, int mask) {
    Warp& warp = shared_->warps[thread_ / kLanes];
    warp.lanes.at(thread_ % kLanes) = &value;
    warp.barrier.arrive_and_wait();
    const T other = *static_cast<const T*>(warp.lanes.at(thread_ % kLanes ^ mask));
    warp.barrier.arrive_and_wait();
    return other;
  }

  template <class T>
  static T* warp_slots() {
    static std::array<T, 32> slots;
    return slots.data();
  }

  /// The blocks run one after the other.
  template <class Body>
  static void launch(int blocks, int threads, const Body& body) {
    Shared shared{std::barrier<>(threads), std::deque<Warp>(threads / kLanes)};
    std::vector<std::jthread> running;
    running.reserve(threads);
    for (int number = 0; number < threads; ++number) {
      running.emplace_back([&, number] {
        shared_ = &shared;
        thread_ = number;
        for (block_ = 0; block_ < blocks; ++block_) {
          body();
          sync_block();
        }
      });
    }
  }

 private:
  struct Warp {
    std::barrier<> barrier{kLanes};
    std::array<const void*, kLanes> lanes{};
  };
  struct Shared {
    std::barrier<> barrier;
    std::deque<Warp> warps;
  };

  static inline thread_local Shared* shared_;
  static inline thread_local int thread_, block_;
};

}  // namespace reprise
