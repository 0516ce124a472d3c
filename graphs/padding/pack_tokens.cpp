// Each op that treats tokens apart gets a twin that works on the packed rows alone. After a packed
// attention, a value is *partial*: only its twin exists. It is whole again where the mask gives its
// padded rows one value, or where only a sequence's first or last position is read. Any other use
// of a partial value ends the attempt.
#include <algorithm>

#include "graphs/padding/mask_reader.h"
#include "graphs/padding/padding.h"
#include "graphs/passes/rewriter.h"
#include "ops/primitives/view/layout.h"

namespace reprise {
namespace {

struct NeedsPadding {};

class Packer {
 public:
  Packer(Graph& graph, Value* mask, int port_count, int symbol_count)
      : packing{mask->from<Input>()->port},
        b_(graph),
        tokens_(*mask),
        reader_(*mask),
        count_(Size::symbol(symbol_count + 3, (tokens_.batch * tokens_.length).hint() + 1)),
        spans_(b_.input(port_count, DType::kInt32, {tokens_.batch, 3})),
        origins_(b_.input(port_count + 1, DType::kInt32, {2, count_})) {}

  void visit(Rewriter& r, const Op& op) {
    b_.nodes = op.nodes;
    tokens_.add(op);
    const std::optional<TokenAxes> axes = tokens_.of(op.outputs[0]);
    bool is_partial = std::ranges::any_of(op.inputs, std::bind_front(&Packer::is_partial, this));
    const std::vector<Value*> twins = axes ? pack(op, *axes) : std::vector<Value*>();
    if (twins.empty()) {
      if (is_partial) r.replace(op, end_of_sequences(op));
      return;
    }
    is_partial |= op.as<Attention>() != nullptr;
    has_packed_attention |= op.as<Attention>() != nullptr;
    for (size_t slot = 0; slot < twins.size(); ++slot) {
      twins_[op.outputs[slot]] = twins[slot];
      if (is_partial) partial_.insert(op.outputs[slot]);
    }
    const Formula* last = last_formula(op);
    if (!is_partial || last == nullptr) return;
    if (const std::optional<double> filler = reader_.value_when_padded(op, *last, *axes)) {
      Value* whole = unpacked(*op.outputs[0], *axes, *filler);
      tokens_.set(whole, *axes);
      twins_[whole] = twins[0];
      r.replace(op, whole);
    }
  }

  bool is_partial(const Value* value) const { return partial_.contains(value); }

  TokenPacking packing;
  bool has_packed_attention = false;

 private:
  enum Span { kFirstRow, kFirstPosition, kLength };

  static const Formula* last_formula(const Op& op) {
    if (const auto* map = op.as<Map>()) return &map->formula;
    if (const auto* norm = op.as<Norm>()) return &norm->epilogue;
    return epilogue_of(op.attributes);
  }

  Shape packed_shape(Shape shape, const TokenAxes& axes) const {
    shape[axes.batch] = axes.is_shared ? exact_div(shape[axes.batch], tokens_.batch).value() : 1;
    shape[axes.length] = count_;
    return shape;
  }

  /// A row or a column of one of the two tables, laid along one axis of a result.
  Expr along(Value* table, int table_axis, int which, int axis, size_t rank) {
    Shape shape(rank, 1);
    shape[axis] = table->dim(1 - table_axis);
    return cast(b_.reshape(b_.slice(table, table_axis, which, 1), shape), DType::kInt64);
  }

  /// For each axis of a packed value, the position that its element has in the whole one.
  std::vector<Expr> whole_positions(size_t rank, const TokenAxes& axes) {
    std::vector<Expr> at = positions(static_cast<int>(rank));
    const Expr sequence = along(origins_, 0, 0, axes.length, rank);
    const Expr position = along(origins_, 0, 1, axes.length, rank);
    at[axes.batch] = sequence;
    at[axes.length] = axes.is_merged() ? sequence * size_expr(tokens_.length) + position : position;
    return at;
  }

  Value* twin_of(const Value* value, const TokenAxes& axes) const {
    const auto found = twins_.find(value);
    return found != twins_.end() && tokens_.of(value) == axes ? found->second : nullptr;
  }

  /// The packed element of an elementwise input.
  Expr element_of(Value* value, const TokenAxes& axes, const std::vector<Expr>& at) {
    if (Value* twin = twin_of(value, axes)) return twin;
    if (is_partial(value)) throw NeedsPadding();
    const Layout layout = trace(value);
    if (!layout.is_constant_along(axes.batch) || !layout.is_constant_along(axes.length))
      return lookup(value, at);
    return b_.slice(b_.slice(value, axes.batch, 0, 1), axes.length, 0, 1);
  }

  Value* operand(Value* value) {
    const TokenAxes axes = tokens_.of(value).value();
    return b_.map(packed_shape(value->shape, axes),
                  element_of(value, axes, whole_positions(value->shape.size(), axes)));
  }

  /// A lookup reads its table's twin if it stays at its own token.
  Expr packed_lookup(const Expr& read, const TokenAxes& axes, const std::vector<Expr>& at) const {
    const std::optional<TokenAxes> own = tokens_.of(read.value());
    Value* twin = own ? twin_of(read.value(), *own) : nullptr;
    if (twin != nullptr && !own->is_shared && own->is_merged() == axes.is_merged() &&
        read[own->batch].identity() == at[axes.batch].identity() &&
        read[own->length].identity() == at[axes.length].identity()) {
      std::vector<Expr> indices = read.arguments();
      indices[own->batch] = integer_literal(0);
      indices[own->length] = position(axes.length);
      return lookup(twin, indices);
    }
    if (is_partial(read.value())) throw NeedsPadding();
    return read;
  }

  Formula packed_formula(const Formula& formula, const Op& op, const TokenAxes& axes,
                         std::vector<Value*>& inputs) {
    const Shape& shape = op.outputs[0]->shape;
    const std::vector<Expr> at = whole_positions(shape.size(), axes);
    const Expr element = transform(to_expr(formula, op.inputs), [&](const Expr& node) {
      if (node.fn() == Fn::kIndex) return at[node.token().integer];
      if (node.fn() == Fn::kInput) return element_of(node.value(), axes, at);
      return node.fn() == Fn::kLookup ? packed_lookup(node, axes, at) : node;
    });
    return to_formula(b_.bind(packed_shape(shape, axes), element), inputs);
  }

  bool can_pack_attention(const Op& op) {
    const auto has_tokens = [&](Value* x) { return tokens_.of(x) == tokens_.of(op.inputs[0]); };
    return op.inputs.size() > Attention::kBias && has_tokens(op.inputs[1]) &&
           has_tokens(op.inputs[2]) && op.as<Attention>()->causal_offset.value_or(0) == 0 &&
           !is_partial(op.inputs[Attention::kBias]) &&
           reader_.hides_padding(op.inputs[Attention::kBias]);
  }

  /// The twins of the op's results, if it can have any.
  std::vector<Value*> pack(const Op& op, const TokenAxes& axes) {
    if (op.as<Input>() != nullptr) return {};
    Attributes attributes = op.attributes;
    const Shape shape = packed_shape(op.outputs[0]->shape, axes);
    std::vector<Value*> inputs;
    if (auto* view = std::get_if<View>(&attributes)) {
      view->shape = shape;
      const auto twin = twins_.find(op.inputs[0]);
      return twin == twins_.end() ? inputs : std::vector{b_.view(*view, twin->second)};
    }
    if (auto* map = std::get_if<Map>(&attributes)) {
      *map = {shape, packed_formula(map->formula, op, axes, inputs)};
    } else if (auto* norm = std::get_if<Norm>(&attributes)) {
      norm->shape = shape;
      norm->prologue = packed_formula(norm->prologue, op, axes, inputs);
      norm->epilogue = packed_formula(norm->epilogue, op, axes, inputs);
    } else if (auto* gemm = std::get_if<Gemm>(&attributes)) {
      if (is_partial(op.inputs[1])) throw NeedsPadding();
      inputs.assign(op.inputs.begin(), op.inputs.begin() + gemm->operand_count());
      inputs[0] = operand(inputs[0]);
      gemm->epilogue = packed_formula(gemm->epilogue, op, axes, inputs);
    } else if (op.as<Attention>() != nullptr) {
      if (!can_pack_attention(op)) return {};
      inputs = {operand(op.inputs[0]), operand(op.inputs[1]), operand(op.inputs[2]),
                op.inputs[Attention::kBias], spans_};
    } else {
      inputs = {operand(op.inputs[0])};
    }
    return b_.add(std::move(attributes), std::move(inputs));
  }

  /// The twin's element in the packed row `row`, for a result whose axes are `apart`.
  Expr packed_element(const Value& value, const TokenAxes& apart, const Expr& row) {
    const TokenAxes axes = tokens_.of(&value).value();
    std::vector<Expr> at = positions(value.rank() + (axes.is_merged() ? 1 : 0));
    at[apart.batch] = integer_literal(0);
    at[apart.length] = row;
    if (axes.is_merged()) at.erase(at.begin() + apart.batch);
    return lookup(twins_.at(&value), at);
  }

  Value* unpacked(const Value& value, const TokenAxes& axes, double filler) {
    const auto [shape, apart] = tokens_.parted(value.shape, axes);
    const auto span = [&, axis = apart.batch, rank = shape.size()](Span which) {
      return along(spans_, 1, which, axis, rank);
    };
    const Expr step = position(apart.length) - span(kFirstPosition);
    const Expr element =
        select((0 <= step) & (step < span(kLength)),
               packed_element(value, apart, span(kFirstRow) + step), literal(filler, value.dtype));
    return b_.reshape(b_.materialise(shape, element), value.shape);
  }

  /// For a slice of each sequence's first or last position.
  Value* end_of_sequences(const Op& op) {
    const auto* view = op.as<View>();
    if (view == nullptr || view->kind != View::Kind::kSlice) throw NeedsPadding();
    const Value& x = *op.inputs[0];
    const TokenAxes axes = tokens_.of(&x).value();
    const bool is_first = view->starts[axes.length] == 0;
    if (axes.is_shared || (axes.is_merged() && tokens_.batch != 1) ||
        view->shape[axes.length] != 1 ||
        (!is_first && view->starts[axes.length] != tokens_.length - 1))
      throw NeedsPadding();
    (is_first ? packing.reads_first : packing.reads_last) = true;
    auto [shape, apart] = tokens_.parted(x.shape, axes);
    shape[apart.length] = 1;
    Expr row = along(spans_, 1, kFirstRow, apart.batch, shape.size());
    if (!is_first) row = row + along(spans_, 1, kLength, apart.batch, shape.size()) - 1;
    Shape one_position = x.shape;
    one_position[axes.length] = 1;
    View rest = *view;
    rest.starts[axes.length] = 0;
    Value* ends = b_.materialise(shape, packed_element(x, apart, row));
    return b_.view(rest, b_.reshape(ends, one_position));
  }

  Builder b_;
  TokenTracker tokens_;
  MaskReader reader_;
  Size count_;  // of the packed rows
  Value *spans_, *origins_;
  std::unordered_map<const Value*, Value*> twins_;
  std::unordered_set<const Value*> partial_;
};

}  // namespace

std::optional<TokenPacking> pack_tokens(Graph& graph, int port_count, int symbol_count) {
  Value* mask = find_padding_mask(graph);
  if (mask == nullptr || mask->dim(1) == 1) return std::nullopt;
  Packer packer(graph, mask, port_count, symbol_count);
  try {
    Rewriter::sweep(graph, std::bind_front(&Packer::visit, &packer));
  } catch (const NeedsPadding&) {
    return std::nullopt;
  }
  const bool gains =
      packer.has_packed_attention &&
      std::ranges::none_of(graph.outputs, std::bind_front(&Packer::is_partial, &packer));
  return gains ? std::optional(packer.packing) : std::nullopt;
}

}  // namespace reprise
