// ONNX Runtime's GroupQueryAttention (GQA), which also keeps the KV cache.
#include "loaders/onnx/compose/elements.h"
#include "loaders/onnx/compose/heads.h"
#include "loaders/onnx/compose/norms.h"
#include "loaders/onnx/operator_table.h"

namespace reprise {
namespace {

enum Operand : size_t {
  kQuery,
  kKey,
  kValue,
  kPastKey,
  kPastValue,
  kLastPositions,
  kTotalLength,
  kCos,
  kSin,
  kPositionIds,
  kBias,
  kSinks,
  kKeyScale,
  kValueScale,
  kQueryNorm,
  kKeyNorm,
  kQueryLengths,
  kOperandCount,
};

void check(const NodeReader& in) {
  in.refuse_attributes_except({"causal", "do_rotary", "k_norm_epsilon", "kv_num_heads",
                               "local_window_size", "num_heads", "q_norm_epsilon",
                               "qk_norm_epsilon", "qk_output", "rotary_interleaved", "scale",
                               "sliding_window_cache", "smooth_softmax", "softcap"});
  in.refuse_input(kKeyScale, "k_scale");
  in.refuse_input(kValueScale, "v_scale");
  in.refuse_output(3, "output_qk");
  const int64_t window = in.integer("local_window_size", -1);
  expect(window > 0 || !in.flag("sliding_window_cache"), "a sliding cache needs a window");
  expect(window < 0 || in.flag("causal", true), "attention in a window must be causal");
  expect(in.has_input(kQueryNorm) == in.has_input(kKeyNorm),
         "the norms of the queries and the keys come together");
}

/// Each sample has its own length, and its new keys and values go where its old ones end.
///
/// A sliding KV cache has a fixed number of rows, which hold the latest positions. Attention then
/// reads those with the new ones behind them, and the presents are cut from that.
class GroupQueryAttention {
 public:
  explicit GroupQueryAttention(Import& in)
      : in_(in),
        b_(in.b),
        batch_(in.input_of_rank(kQuery, 3)->dim(0)),
        length_(in.input(kQuery)->dim(1)),
        total_(in.size(kTotalLength)),
        kept_(in.has_input(kPastKey) ? in.input_of_rank(kPastKey, 4)->dim(2) : 0),
        window_(in.integer("local_window_size", -1)),
        slides_(in.flag("sliding_window_cache")),
        is_prefill_(!in.has_input(kQueryLengths) && in.guards.equal(length_, total_)),
        capacity_(slides_ ? kept_ + length_ : in.guards.max(total_, kept_)) {
    require(!in.guards.less(total_, length_) || (slides_ && in.has_input(kQueryLengths)),
            Status::kBadRequest, "total_sequence_length is {}, but there are {} new tokens",
            total_.hint(), length_.hint());
    require(!slides_ || !in.guards.less(kept_, window_), Status::kBadRequest,
            "a sliding cache needs a row for each of the window's {} positions, but has {}",
            window_, kept_.hint());
    // Generation gives the lengths as sizes, and then the presents are plain concatenations.
    is_full_ = !slides_ && !in.has_input(kQueryLengths) && batch_ == 1 &&
               kept_ + length_ == total_ &&
               in.evaluator.try_sizes(in.input(kLastPositions)) == Shape{total_ - 1};
    if (is_full_) {
      ends_ = b_.fill({1}, size_expr(total_));
      starts_ = b_.fill({1}, size_expr(kept_));
    } else {
      read_lengths();
    }
    first_held_ = b_.map({batch_}, slides_ ? evicted(starts_) : integer_literal(0));
  }

  std::vector<Value*> lower() {
    const int64_t heads = in_.positive("num_heads");
    const int64_t groups = in_.positive("kv_num_heads");
    const auto part = [&](Operand operand, int64_t first, int64_t count) {
      if (in_.has_input(kKey)) return split_heads(in_, in_.input(operand), count);
      return b_.slice(split_heads(in_, in_.input(kQuery), heads + 2 * groups), 1, first, count);
    };
    Value* q = rotated(normed(part(kQuery, 0, heads), kQueryNorm, "q_norm_epsilon"));
    Value* k =
        appended(kPastKey, rotated(normed(part(kKey, heads, groups), kKeyNorm, "k_norm_epsilon")));
    Value* v = appended(kPastValue, part(kValue, heads + groups, groups));
    AttentionForm form = scaled_form(in_);
    form.softcap = in_.real("softcap", 0);
    form.mask = [&](const Expr& scores) { return masked(scores); };
    if (in_.has_input(kSinks)) {
      form.sinks = in_.input_of_shape(kSinks, {heads});
    } else if (in_.integer("smooth_softmax", 0) == 1) {
      form.sinks = b_.fill({heads}, literal(0, q->dtype));
    }
    return {merge_heads(b_, attend(in_, q, k, v, form).result), present(k), present(v)};
  }

 private:
  void read_lengths() {
    const auto vector = [&](Operand operand) { return b_.reshape(in_.input(operand), {batch_}); };
    const Size longest = slides_ ? total_ : capacity_;
    ends_ = b_.map(checked_offset(vector(kLastPositions), longest) + 1.0);
    const Expr fresh = in_.has_input(kQueryLengths) ? checked_count(vector(kQueryLengths), length_)
                                                    : size_expr(length_);
    starts_ =
        b_.map({batch_}, is_prefill_ ? integer_literal(0)
                                     : checked_count(ends_ - fresh, slides_ ? total_ : kept_));
  }

  /// How many of this many positions have left a sliding KV cache. Its spare rows go all at once.
  Expr evicted(Value* count) const {
    const Expr batch = size_expr(kept_ - window_ + 1);
    return (maximum(count - size_expr(kept_), 0.0) + batch - 1.0) / batch * batch;
  }

  Expr by_sample(Value* vector) const { return along_axis(b_, vector, 0, 4); }
  /// The position that an axis of keys stands for.
  Expr key_position(int axis) const {
    return slides_ ? position(axis) + by_sample(first_held_) : position(axis);
  }

  Value* normed(Value* x, Operand weights, std::string_view epsilon) const {
    if (!in_.has_input(weights)) return x;
    // Position by position, as the projection wrote them.
    Value* rows = b_.norm(b_.move_axis(x, 1, 2), 3, false,
                          in_.real(epsilon, in_.real("qk_norm_epsilon", 1e-6F)));
    Value* scale = in_.input_of_shape(weights, {x->dim(3)});
    return b_.move_axis(scaled_and_shifted(b_, rows, scale, nullptr, x->dtype), 2, 1);
  }

  Value* rotated(Value* x) const {
    if (!in_.flag("do_rotary")) return x;
    Expr ids = position(1) + b_.unsqueeze(starts_, 1);
    // Padding may lie past the tables' end.
    if (in_.has_input(kQueryLengths)) ids = minimum(ids, Expr(b_.unsqueeze(ends_, 1)) - 1.0);
    if (in_.has_input(kPositionIds)) {
      // A prefill counts on from the first id.
      Value* given = in_.input_of_rank(kPositionIds, 2);
      ids = is_prefill_ ? ids + lookup(given, {integer_literal(0), integer_literal(0)}) : given;
    }
    Value* rows = b_.map({batch_, length_}, ids);
    return rotate(in_, x, rows_at(b_, in_.input(kCos), rows), rows_at(b_, in_.input(kSin), rows),
                  in_.flag("rotary_interleaved"));
  }

  Value* appended(Operand past, Value* fresh) const {
    require(in_.guards.equal(fresh->dim(0), batch_) && in_.guards.equal(fresh->dim(2), length_),
            Status::kBadRequest, "the keys and values must have the queries' batch and length");
    if (is_full_) return in_.has_input(kPastKey) ? b_.concat({in_.input(past), fresh}, 2) : fresh;
    Shape shape = fresh->shape;
    std::vector<Expr> at = positions(4);
    at[2] = key_position(2) - by_sample(starts_);
    const Expr is_written = in_.has_input(kQueryLengths) ? key_position(2) < by_sample(ends_)
                                                         : at[2] < size_expr(length_);
    Expr element = where(is_written, lookup(fresh, at));
    if (in_.has_input(kPastKey)) {
      shape[2] = kept_;
      element = select(at[2] < 0.0, lookup(in_.input_of_shape(past, shape), positions(4)), element);
    }
    shape[2] = capacity_;
    return b_.map(shape, element);
  }

  Value* present(Value* attended) const {
    if (!slides_) return attended;
    std::vector<Expr> at = positions(4);
    at[2] = at[2] + by_sample(b_.map(evicted(ends_) - first_held_));
    return b_.map({batch_, attended->dim(1), kept_, attended->dim(3)},
                  where(at[2] < size_expr(capacity_), lookup(attended, at)));
  }

  Expr bias() const {
    Value* given = in_.input_of_rank(kBias, 4);
    const Size keys = given->dim(3);
    if (!slides_)
      return b_.pad(given, Shape(4), {0, 0, 0, capacity_ - keys}, literal(0, given->dtype));
    Value* whole = b_.broadcast(given, {batch_, in_.positive("num_heads"), length_, keys});
    return where(key_position(3) < size_expr(keys),
                 lookup(whole, {position(0), position(1), position(2), key_position(3)}));
  }

  Expr masked(const Expr& scores) const {
    const Expr earlier =
        is_full_ ? size_expr(kept_) : by_sample(b_.map(Expr(starts_) - first_held_));
    Expr visible = in_.flag("causal", true) ? causal(earlier) : literal(1, DType::kBool);
    if (!is_full_) visible = visible & (key_position(3) < by_sample(ends_));
    if (window_ >= 0) visible = visible & (!causal(earlier - integer_literal(window_)));
    return only_visible(visible, in_.has_input(kBias) ? scores + bias() : scores);
  }

  Import& in_;
  Builder& b_;
  Size batch_, length_, total_, kept_;
  int64_t window_;
  bool slides_, is_prefill_;
  Size capacity_;  // of the keys that attention reads
  bool is_full_;   // one sample, whose past has no room to spare
  // For each sample, the positions at which its new tokens start and end, and that of its first
  // key.
  Value *starts_, *ends_, *first_held_;
};

}  // namespace

OperatorTable group_query_attention_operators() {
  return {{"com.microsoft.GroupQueryAttention", 1, kTotalLength + 1, kOperandCount,
           [](Import& in) -> Results { return GroupQueryAttention(in).lower(); }, check}};
}

}  // namespace reprise
