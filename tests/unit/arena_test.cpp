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

}  // namespace
}  // namespace reprise
