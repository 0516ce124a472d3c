#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <vector>

namespace reprise {

/// Places buffers in one range of bytes, lowest address first, and remembers who lay where.
class ArenaLayout {
 public:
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

}  // namespace reprise
