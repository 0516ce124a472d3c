// Exporters spell a padding mask in many ways. Rather than match each, this bounds an element,
// given what the mask holds at its token: interval arithmetic through maps and views.
#pragma once

#include <cmath>

#include "graphs/padding/token_axes.h"

namespace reprise {

struct Range {
  double low = -INFINITY, high = INFINITY;

  bool is_point() const { return low == high; }
};

class MaskReader {
 public:
  explicit MaskReader(const Value& mask) : mask_(mask) {}

  /// Whether this bias [B, H, L, L] gives a real query no weight on any padded key.
  bool hides_padding(Value* bias);
  /// Whether these scores, or this bias, would hide their keys if all were padded, and else not. It
  /// proves nothing.
  bool seems_to_hide(Value* scores);
  /// What the op's last formula gives at each padded token, if that is one number.
  std::optional<double> value_when_padded(const Op& op, const Formula& formula,
                                          const TokenAxes& axes);

 private:
  /// rest + Σ factor × variable, where a variable runs from 0 to less than its extent.
  struct Linear {
    Size rest;
    std::map<int, Size> factors;  // none is zero

    Linear plus(const Linear& other, const Size& factor) const;
    bool operator==(const Linear&) const = default;
  };
  using Indices = std::vector<std::optional<Linear>>;
  struct Known {
    Range range;
    std::optional<Linear> exact;
  };

  Indices start(const Shape& shape);
  Linear variable(const Size& extent);
  std::optional<Size> extreme(Linear x, bool greatest) const;
  Known from_linear(const Linear& x) const;
  Known element(Value* value, const Indices& at);
  Indices unravel(const std::optional<Linear>& offset, const Shape& shape) const;
  Known evaluate(const Formula& formula, const Op& op, const Indices& at);
  Known apply(const Formula::Term& term, DType operand, std::span<const Known> x) const;
  Range range_of(const Constant& constant);

  const Value& mask_;
  std::map<const Constant*, Range> constants_;

  // The question in hand.
  Shape extents_;
  std::vector<std::pair<Linear, double>> assumed_;  // the mask's values, by offset
  Linear zero_;  // the key's position less the query's, if they are to be equal
  Range rest_of_mask_, activations_;
  int terms_left_ = 0;
};

/// The only input [B, L] that seems to hide keys from a softmax, or null.
Value* find_padding_mask(Graph& graph);

}  // namespace reprise
