// Which axes of a value run over the sequences and the positions of a batch.
#pragma once

#include <unordered_map>

#include "ops/ir/graph.h"

namespace reprise {

struct TokenAxes {
  /// They are one axis where a reshape has merged them, or where there is only one sequence.
  int batch, length;
  /// The batch is only the outer factor of its axis, as in [B·H, L, D]. Only views keep this form.
  bool is_shared = false;

  bool operator==(const TokenAxes&) const = default;
  bool is_merged() const { return batch == length; }
};

/// Follows them from the inputs that are shaped like the mask, through each op that keeps them
/// whole.
class TokenTracker {
 public:
  explicit TokenTracker(const Value& mask) : batch(mask.dim(0)), length(mask.dim(1)) {}

  /// After the ops that it reads.
  void add(const Op& op);
  void set(const Value* value, const TokenAxes& axes) { axes_[value] = axes; }
  std::optional<TokenAxes> of(const Value* value) const;

  /// The same shape with the batch and the length as axes of their own, and where those lie.
  std::pair<Shape, TokenAxes> parted(Shape shape, const TokenAxes& axes) const;

  const Size batch, length;

 private:
  std::optional<TokenAxes> find(const Op& op) const;
  std::optional<TokenAxes> after_view(const View& view, const Value& x) const;
  std::optional<TokenAxes> after_reshape(const Shape& from, const TokenAxes& axes,
                                         const Shape& to) const;
  std::optional<TokenAxes> read_by(const Formula& formula, const Op& op) const;

  std::unordered_map<const Value*, TokenAxes> axes_;
};

}  // namespace reprise
