#include "ops/ir/guards.h"

#include <algorithm>

#include "runtime/support/text.h"

namespace reprise {

bool Guards::ask(const Size& a, const Size& b, bool is_less) {
  const bool answer = is_less ? value_of(a) < value_of(b) : value_of(a) == value_of(b);
  if (a == b || (a.is_constant() && b.is_constant())) return answer;
  const Size left = simplified(a);
  const Size right = simplified(b);
  if (left != right && asked_.insert(text("{}{}{}", left, is_less ? '<' : '=', right)).second) {
    guards_.push_back({left, right, is_less, answer});
    if (answer && !is_less && !symbols_) learn_equal(left, right);
  }
  return answer;
}

// A symbol is only ever replaced by earlier symbols, so replacement ends.
void Guards::learn_equal(const Size& a, const Size& b) {
  for (const auto& [side, other] : {std::pair(a, b), std::pair(b, a)}) {
    const std::optional<int> symbol = side.as_symbol();
    if (!symbol) continue;
    int latest = -1;
    other.substitute([&](int index, int64_t hint) {
      latest = std::max(latest, index);
      return hint;
    });
    if (latest < *symbol) known_.emplace(*symbol, other);
  }
}

bool Guards::equal(const Size& a, const Size& b) { return ask(a, b, false); }
bool Guards::less(const Size& a, const Size& b) { return ask(a, b, true); }

bool Guards::equal(const Shape& a, const Shape& b) {
  return std::ranges::equal(a, b, [&](const Size& x, const Size& y) { return equal(x, y); });
}

int64_t Guards::fix(const Size& size) {
  const int64_t value = value_of(size);
  equal(size, value);
  return value;
}

Dims Guards::fix(const Shape& sizes) {
  Dims values;
  for (const Size& size : sizes) values.push_back(fix(size));
  return values;
}

Size Guards::simplified(const Size& size) const {
  if (size.is_constant() || known_.empty()) return size;
  return size.substitute([&](int index, int64_t hint) {
    const auto found = known_.find(index);
    return found == known_.end() ? Size::symbol(index, hint) : simplified(found->second);
  });
}

// In the order asked: an earlier guard may be what makes a later one safe to evaluate.
bool Guards::hold(Symbols symbols) const {
  return std::ranges::all_of(guards_, [&](const Guard& guard) {
    const int64_t a = guard.a.evaluate(symbols);
    const int64_t b = guard.b.evaluate(symbols);
    return (guard.is_less ? a < b : a == b) == guard.answer;
  });
}

// A linear difference that has one sign at both ends has it in between.
bool Guards::hold_for_any(const Size& count) const {
  const int symbol = count.as_symbol().value();
  return std::ranges::all_of(guards_, [&](const Guard& guard) {
    if (!guard.is_about(symbol)) return true;
    const Size difference = guard.a - guard.b;
    const auto at = [&](int64_t value) {
      return difference.substitute([&](int, int64_t) { return value; }).hint();
    };
    if (difference != (count - 1) * (at(2) - at(1)) + at(1)) return false;
    return guard.is_less ? (at(1) < 0) == (at(INT32_MAX) < 0)
                         : (at(1) <=> 0) == (at(INT32_MAX) <=> 0);
  });
}

void Guards::forget(int symbol) {
  std::erase_if(guards_, [&](const Guard& guard) { return guard.is_about(symbol); });
}

}  // namespace reprise
