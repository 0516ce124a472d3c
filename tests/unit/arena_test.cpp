#include "graphs/arena.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <set>

#include "ops/ir/size.h"
#include "tests/unit/dice.h"

namespace reprise {
namespace {

constexpr int kAlignment = 256;
constexpr int kNobody = -1;

TEST(ArenaLayout, TakesTheLowestFreeRangeAndNamesItsLastOccupants) {
  Dice dice(0);
  ArenaLayout arena;
  std::map<int, int64_t> live;                // each buffer's offset
  std::vector<int> occupants(1000, kNobody);  // for each aligned block, the last to hold it
  int64_t highest = 0;
  for (int buffer = 0; buffer < 3000; ++buffer) {
    while (std::ssize(live) > dice.below(30)) {
      const auto freed = std::next(live.begin(), dice.below(std::ssize(live)));
      arena.free(freed->second);
      live.erase(freed);
    }
    const int64_t bytes = dice.below(3000);
    const int64_t blocks = std::max<int64_t>(ceil_div(bytes, kAlignment), 1);
    const auto first =
        std::search_n(occupants.begin(), occupants.end(), blocks, false,
                      [&](int occupant, bool taken) { return live.contains(occupant) == taken; });
    std::set<int> evicted(first, first + blocks);
    evicted.erase(kNobody);

    const ArenaLayout::Allocation place = arena.place(buffer, bytes);
    ASSERT_EQ(place.offset, (first - occupants.begin()) * kAlignment);
    ASSERT_EQ(std::set(place.evicted.begin(), place.evicted.end()), evicted);
    highest = std::max(highest, place.offset + blocks * kAlignment);
    ASSERT_EQ(arena.size(), highest);
    std::fill_n(first, blocks, buffer);
    live[buffer] = place.offset;
  }
}

TEST(StackBuffers, KeepsApartWhatLivesTogether) {
  Dice dice(0);
  std::vector<Lifetime> lifetimes;
  Dims bytes;
  for (int buffer = 0; buffer < 300; ++buffer) {
    const int first = dice.below(200);
    lifetimes.push_back({buffer, first, first + dice.below(12)});
    bytes.push_back(dice.between(1, 3000));
  }
  Dims offsets(bytes.size());
  const int64_t top = stack_buffers(lifetimes, bytes, offsets);
  const auto end = [&](const Lifetime& x) { return offsets[x.buffer] + bytes[x.buffer]; };
  for (const Lifetime& a : lifetimes) {
    ASSERT_EQ(offsets[a.buffer] % kAlignment, 0);
    ASSERT_LE(end(a), top);
    for (const Lifetime& b : std::span(lifetimes).first(a.buffer)) {
      const bool meet = a.first_step <= b.last_step && b.first_step <= a.last_step;
      ASSERT_TRUE(!meet || end(b) <= offsets[a.buffer]);
    }
  }
}

TEST(StackBuffers, ReusesWhatHasEnded) {
  const std::vector<Lifetime> lifetimes{{0, 0, 1}, {2, 2, 3}, {1, 1, 2}};
  Dims offsets(3);
  EXPECT_EQ(stack_buffers(lifetimes, Dims{256, 1, 1000}, offsets), 1280);
  EXPECT_EQ(offsets, (Dims{0, 1024, 0}));
}

}  // namespace
}  // namespace reprise
