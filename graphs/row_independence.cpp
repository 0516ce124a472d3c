#include "graphs/row_independence.h"

#include <algorithm>
#include <unordered_map>

#include "runtime/support/text.h"

namespace reprise {
namespace {

/// Where the rows lie in a value: index i along `axis` belongs to the row (i / inner) % rows. No
/// other dimension depends on the number of rows.
struct RowAxis {
  int axis;
  int64_t inner;

  bool operator==(const RowAxis&) const = default;
};

/// Nothing for a value that is the same whatever the rows hold, and however many they are.
using Placement = std::optional<RowAxis>;

/// Thrown by the rules below.
struct Mixes {
  const char* reason;
};

void need(bool condition, const char* reason) {
  if (!condition) throw Mixes{reason};
}

constexpr const char* kAcrossRows = "it combines several rows";
constexpr const char* kCountsRows = "it depends on the number of rows, or on a row's place";

class RowTracker {
 public:
  RowTracker(Size rows, int input_count) : rows_(std::move(rows)), input_count_(input_count) {}

  void add(const Op& op) {
    if (const auto* loop = op.as<Loop>()) return add_loop(*loop, op);
    const Placement result = std::visit([&](const auto& a) { return place(a, op); }, op.attributes);
    for (const Value* output : op.outputs) {
      need(growing_axis(output->shape) == (result ? result->axis : -1), kCountsRows);
      placements_[output] = result;
    }
  }

  bool has_one_entry_for_each_row(const Value* value) const {
    return of(value) == RowAxis{0, 1} && value->dim(0) == rows_;
  }

 private:
  /// What a term of a formula has to do with the rows.
  enum class Role {
    kLocal,     // it follows from this row's data alone
    kPosition,  // the position along the rows' axis
    kLength,    // the size of that axis
    kTainted,
  };

  Placement of(const Value* value) const { return placements_.at(value); }

  /// All rows must take the same iterations, and stay in their places from one to the next.
  void add_loop(const Loop& loop, const Op& op) {
    need(!of(op.inputs[1]) && loop.count.is_constant(), kCountsRows);
    placements_[op.outputs[0]] = std::nullopt;
    for (int slot = 1; slot < std::ssize(op.outputs); ++slot) {
      Placement given = of(op.inputs[1 + loop.states + slot]);
      if (slot <= loop.states) need(given == of(op.inputs[1 + slot]), kAcrossRows);
      if (slot > loop.states && given) ++given->axis;
      placements_[op.outputs[slot]] = given;
    }
  }

  Placement place(const Enter& /*enter*/, const Op& op) const {
    return op.inputs.empty() ? std::nullopt : of(op.inputs[0]);
  }

  /// The size for one row, if it is in proportion to the rows.
  int64_t per_row(const Size& size) const {
    const std::optional<Size> share = exact_div(size, rows_);
    need(share && share->is_constant() && share->hint() > 0, kCountsRows);
    return share->hint();
  }

  /// The one axis whose size depends on the rows, or -1.
  static int growing_axis(const Shape& shape) {
    const auto found = std::ranges::find(shape, false, &Size::is_constant);
    if (found == shape.end()) return -1;
    need(is_static({found + 1, shape.end()}), kAcrossRows);
    return static_cast<int>(found - shape.begin());
  }

  /// For a result that reads no row, and is then alike in all of them.
  Placement spread_over(const Shape& shape) const {
    const int axis = growing_axis(shape);
    return axis < 0 ? Placement() : RowAxis{axis, per_row(shape[axis])};
  }

  template <class Unknown>
  Placement place(const Unknown& /*attributes*/, const Op& /*op*/) const {
    throw Mixes{"its effect on the rows is not known"};
  }

  Placement place(const Input& input, const Op& /*op*/) const {
    need(input.port < input_count_ && !input.shape.empty() && input.shape[0] == rows_,
         "an input has no rows");
    return RowAxis{0, 1};
  }

  static Placement place(const Weight& /*weight*/, const Op& /*op*/) { return std::nullopt; }

  static Placement place(const Unpack& /*unpack*/, const Op& /*op*/) { return std::nullopt; }

  Placement place(const View& view, const Op& op) const {
    const Value& x = *op.inputs[0];
    const Placement from = of(&x);
    need(is_static(view.starts), kCountsRows);
    if (!from) return view.kind == View::Kind::kBroadcast ? spread_over(view.shape) : from;
    if (view.kind == View::Kind::kReshape) return reshaped(*from, x.shape, view.shape);
    if (view.kind == View::Kind::kTranspose) {
      return RowAxis{static_cast<int>(std::ranges::find(view.axes, from->axis) - view.axes.begin()),
                     from->inner};
    }
    const bool in_order = view.kind == View::Kind::kBroadcast ||
                          (view.starts[from->axis] == 0 && view.steps[from->axis] == 1);
    need(in_order && view.shape[from->axis] == x.dim(from->axis), "it picks among the rows");
    return from;
  }

  /// A reshape keeps the distance in elements from one row to the next.
  RowAxis reshaped(const RowAxis& from, const Shape& before, const Shape& after) const {
    const int axis = growing_axis(after);
    need(axis >= 0, kCountsRows);
    const int64_t distance = from.inner * product(std::span(before).subspan(from.axis + 1)).hint();
    const int64_t step = product(std::span(after).subspan(axis + 1)).hint();
    need(step > 0 && distance > 0 && distance % step == 0 &&
             per_row(after[axis]) % (distance / step) == 0,
         kAcrossRows);
    return {axis, distance / step};
  }

  Placement place(const Map& map, const Op& op) const {
    return checked(map.formula, op, implied_by(map.formula, op));
  }

  Placement place(const Norm& norm, const Op& op) const {
    const Placement result = off_last_axis(implied_by(norm.prologue, op), *op.outputs[0]);
    return checked(norm.epilogue, op, checked(norm.prologue, op, result));
  }

  Placement place(const Reduce& /*reduce*/, const Op& op) const { return along_last_axis(op); }
  Placement place(const Softmax& /*softmax*/, const Op& op) const { return along_last_axis(op); }

  Placement place(const Quantise& /*how*/, const Op& op) const { return along_last_axis(op); }
  Placement place(const Scan& /*scan*/, const Op& op) const { return along_last_axis(op); }
  Placement place(const Sort& /*sort*/, const Op& op) const { return along_last_axis(op); }

  Placement along_last_axis(const Op& op) const {
    return off_last_axis(of(op.inputs[0]), *op.inputs[0]);
  }

  static Placement off_last_axis(const Placement& placement, const Value& value) {
    need(!placement || placement->axis != value.rank() - 1, kAcrossRows);
    return placement;
  }

  Placement place(const Gemm& gemm, const Op& op) const {
    const Placement a = off_last_axis(of(op.inputs[0]), *op.inputs[0]);
    const Placement b = off_last_axis(of(op.inputs[1]), *op.inputs[1]);
    Placement result = a;
    if (b && b->axis == op.inputs[1]->rank() - 2) {
      need(!a, kAcrossRows);
      result = RowAxis{op.outputs[0]->rank() - 1, b->inner};
    } else {
      need(!b || a == b, kAcrossRows);
    }
    return checked(gemm.epilogue, op, result);
  }

  Placement place(const Conv& conv, const Op& op) const {
    const Placement x = of(op.inputs[0]);
    need((!x || x->axis == 0) && !of(op.inputs[1]), kAcrossRows);
    return checked(conv.epilogue, op, x);
  }

  Placement place(const DeltaRule& /*rule*/, const Op& op) const {
    const Placement q = of(op.inputs[DeltaRule::kQueries]);
    need(!q || q->axis == 0, kAcrossRows);
    for (const Value* input : op.inputs) need(of(input) == q, kAcrossRows);
    return q;
  }

  Placement place(const Recurrent& /*layer*/, const Op& op) const {
    const Placement x = of(op.inputs[Recurrent::kX]);
    need(!x || x->axis == 1, kAcrossRows);
    for (int slot = 0; slot < std::ssize(op.inputs); ++slot) {
      const bool is_shared = slot == Recurrent::kWeights || slot == Recurrent::kBias;
      need(of(op.inputs[slot]) == (is_shared ? Placement() : x), kAcrossRows);
    }
    return x;
  }

  Placement place(const Attention& attention, const Op& op) const {
    const Placement q = of(op.inputs[0]);
    need(!q || q->axis == 0, kAcrossRows);
    for (const Value* input : op.inputs) need(of(input) == q, kAcrossRows);
    need(attention.causal_offset.value_or(0).is_constant(), kCountsRows);
    return q;
  }

  /// The rows of a formula's result lie as in the first value with rows that it reads.
  Placement implied_by(const Formula& formula, const Op& op) const {
    Placement result = spread_over(op.outputs[0]->shape);
    for (const Formula::Term& term : formula.terms) {
      if (!result || (term.fn != Fn::kInput && term.fn != Fn::kLookup)) continue;
      if (const Placement read = of(op.inputs[term.integer]))
        return RowAxis{result->axis, read->inner};
    }
    return result;
  }

  /// Gives `result` back, if the formula stays within the row of each element.
  Placement checked(const Formula& formula, const Op& op, const Placement& result) const {
    std::vector<Role> roles;
    for (const Formula::Term& term : formula.terms)
      roles.push_back(role_of(term, roles, op, result));
    need(roles.back() == Role::kLocal, kCountsRows);
    return result;
  }

  Role role_of(const Formula::Term& term, std::span<const Role> earlier, const Op& op,
               const Placement& result) const {
    const Size length = result ? op.outputs[0]->dim(result->axis) : 0;
    std::vector<Role> arguments;
    arguments.reserve(term.arguments.size());
    for (const int argument : term.arguments) arguments.push_back(earlier[argument]);
    switch (term.fn) {
      case Fn::kInput: need(of(op.inputs[term.integer]) == result, kAcrossRows); break;
      case Fn::kIndex:
        if (result && term.integer == result->axis) return Role::kPosition;
        break;
      case Fn::kSize:
        if (term.size.is_constant()) break;
        return term.size == length ? Role::kLength : Role::kTainted;
      case Fn::kCheckedIndex:
        if (arguments == std::vector{Role::kPosition, Role::kLength}) return Role::kPosition;
        break;
      case Fn::kLookup:
        if (const Value* table = op.inputs[term.integer]; const Placement rows = of(table)) {
          need(result && arguments[rows->axis] == Role::kPosition && rows->inner == result->inner &&
                   table->dim(rows->axis) == length,
               "it reads from another row");
          arguments[rows->axis] = Role::kLocal;
        }
        break;
      default: break;
    }
    const bool is_local = std::ranges::count(arguments, Role::kLocal) == std::ssize(arguments);
    return is_local ? Role::kLocal : Role::kTainted;
  }

  Size rows_;
  int input_count_;
  std::unordered_map<const Value*, Placement> placements_;
};

}  // namespace

std::optional<RowMixing> find_row_mixing(const Graph& graph, const Size& rows, int input_count) {
  RowTracker tracker(rows, input_count);
  for (const Op* op : graph.live_ops()) {
    try {
      tracker.add(*op);
    } catch (const Mixes& mixes) {
      return RowMixing{mixes.reason, op->nodes};
    }
  }
  for (const Value* output : graph.outputs) {
    if (!tracker.has_one_entry_for_each_row(output))
      return RowMixing{"an output's first axis is not that of the rows", output->op->nodes};
  }
  return std::nullopt;
}

}  // namespace reprise
