#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <span>
#include <vector>

namespace reprise {

/// Places buffers in one range of bytes, lowest address first, and remembers who lay where.
class ArenaLayout {
 public:
  static constexpr int64_t kAlignment = 256;

  struct Allocation {
    int64_t offset;
    std::vector<int> evicted;  // the buffers that last held any of these bytes
  };

  Allocation place(int buffer, int64_t bytes);
  void free(int64_t offset);
  int64_t size() const { return size_; }

 private:
  struct Occupant {
    int64_t end;
    int buffer;
  };
  int64_t take(int64_t bytes);
  void add_gap(int64_t begin, int64_t end);
  void remove_gap(int64_t begin, int64_t end);
  void split_at(int64_t offset);

  std::map<int64_t, int64_t> taken_;           // begin to end
  std::map<int64_t, std::set<int64_t>> gaps_;  // between those: for each length, where they begin
  std::map<int64_t, Occupant> last_occupants_;
  int64_t size_ = 0;
};

struct Lifetime {
  int buffer;
  int first_step, last_step;
};

/// Lays each buffer just above the earlier ones that live at the same time, and returns the top. If
/// they come in the order of a good layout for other sizes, this one is good too.
int64_t stack_buffers(std::span<const Lifetime> lifetimes, std::span<const int64_t> bytes,
                      std::span<int64_t> offsets);

}  // namespace reprise
