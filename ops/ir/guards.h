#pragma once

#include <map>
#include <set>

#include "ops/ir/size.h"

namespace reprise {

/// Answers questions about sizes from their hints, and records each answer. What was lowered under
/// these answers serves any request that gives the same ones.
class Guards {
 public:
  Guards() = default;
  /// For another request than the one that was lowered: these take the place of the hints.
  explicit Guards(Dims symbols) : symbols_(std::move(symbols)) {}

  bool equal(const Size& a, const Size& b);
  bool equal(const Shape& a, const Shape& b);
  bool less(const Size& a, const Size& b);
  /// Its value, which every request must then share.
  int64_t fix(const Size& size);
  Dims fix(const Shape& sizes);

  Size min(const Size& a, const Size& b) { return less(b, a) ? b : a; }
  Size max(const Size& a, const Size& b) { return less(a, b) ? b : a; }

  /// Replaces symbols that are known to equal something simpler.
  Size simplified(const Size& size) const;
  bool hold(Symbols symbols) const;

  /// Whether each answer about a symbol would be the same for any count from 1 on.
  bool hold_for_any(const Size& count) const;
  /// Drops the answers about a symbol that no request will bind.
  void forget(int symbol);

 private:
  struct Guard {
    Size a, b;
    bool is_less;
    bool answer;

    bool is_about(int symbol) const { return mentions(a, symbol) || mentions(b, symbol); }
  };
  int64_t value_of(const Size& size) const {
    return symbols_ ? size.evaluate(*symbols_) : size.hint();
  }
  bool ask(const Size& a, const Size& b, bool is_less);
  void learn_equal(const Size& a, const Size& b);

  std::optional<Dims> symbols_;
  std::vector<Guard> guards_;
  std::set<std::string> asked_;
  std::map<int, Size> known_;
};

}  // namespace reprise
