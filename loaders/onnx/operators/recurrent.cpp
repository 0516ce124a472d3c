// Recurrent layers. The inputs of all steps go through one GEMM. The Recurrent primitive then takes
// the steps of a usual layer, and a loop those of any other, in both directions at once: a state is
// [directions, batch, hidden].
#include <algorithm>

#include "loaders/onnx/compose/elements.h"
#include "loaders/onnx/operator_table.h"
#include "ops/primitives/control/regions.h"

namespace reprise {
namespace {

using Activation = std::function<Expr(const Expr&)>;

/// Hands out activation_alpha or activation_beta to the activations that have one, in order.
class Parameters {
 public:
  Parameters(const Import& in, std::string_view name)
      : values_(in.attribute<std::vector<double>>(name, std::vector<double>{})) {}
  double next(double fallback) { return used_ < values_.size() ? values_[used_++] : fallback; }

 private:
  std::vector<double> values_;
  size_t used_ = 0;
};

Activation activation(const std::string& name, Parameters& alphas, Parameters& betas) {
  const auto is = [&](std::string_view known) { return is_same_word(name, known); };
  if (is("Sigmoid")) return [](const Expr& x) { return of(Fn::kSigmoid, x); };
  if (is("Tanh")) return [](const Expr& x) { return of(Fn::kTanh, x); };
  if (is("Relu")) return [](const Expr& x) { return maximum(x, 0.0); };
  if (is("Softsign")) return [](const Expr& x) { return x / (1.0 + of(Fn::kAbs, x)); };
  if (is("Softplus")) return softplus;
  if (is("Elu")) return [a = alphas.next(1)](const Expr& x) { return elu(x, a); };
  if (is("LeakyRelu"))
    return [a = alphas.next(0.01)](const Expr& x) { return select(x < 0.0, x * a, x); };
  if (is("ThresholdedRelu")) return [a = alphas.next(1)](const Expr& x) { return where(a < x, x); };
  if (is("Affine"))
    return [a = alphas.next(1), b = betas.next(0)](const Expr& x) { return x * a + b; };
  if (is("ScaledTanh")) {
    return
        [a = alphas.next(1), b = betas.next(1)](const Expr& x) { return a * of(Fn::kTanh, x * b); };
  }
  expect(is("HardSigmoid"), "'{}' is not an activation of recurrent layers", name);
  return
      [a = alphas.next(0.2), b = betas.next(0.5)](const Expr& x) { return clamp(x * a + b, 0, 1); };
}

/// One step of a layer, as a cell sees it.
struct TimeStep {
  Import& in;
  Size hidden;
  Value* projected;  // [steps, batch, directions, gates, hidden]: the inputs' share, and the bias
  Value* weights;    // [directions, hidden, gates × hidden]
  Value* bias;       // [directions, 1, gates × hidden], for the product with those weights
  Value* peepholes;  // [directions, 1, 3 × hidden], or null
  std::span<const Activation> activations;
  Expr time;

  /// `count` gates of a tensor whose last axis has several.
  Value* gates(Value* all, int first, int count = 1) const {
    return in.b.slice(all, 2, hidden * first, hidden * count);
  }
  Expr gate(Value* all, int index) const { return widened(gates(all, index)); }
  Expr input(int gate) const {
    return widened(
        lookup(projected, {time, position(1), position(0), integer_literal(gate), position(2)}));
  }
  /// The state's share of `count` gates, with its bias.
  std::vector<Expr> recall(Value* state, int first, int count) const {
    Value* product = in.b.matmul(state, gates(weights, first, count));
    std::vector<Expr> shares;
    shares.reserve(count);
    for (int index = 0; index < count; ++index)
      shares.push_back(gate(product, index) + gate(bias, first + index));
    return shares;
  }
  Expr activate(size_t which, const Expr& x) const {
    return activations[which](in.has("clip") ? clamp(x, -in.real("clip"), in.real("clip")) : x);
  }
};

using States = std::vector<Value*>;

struct CellRules {
  int gates, states;
  std::vector<std::string> activations;
  /// The next states, from the last.
  std::vector<Expr> (*step)(const TimeStep&, const States&);
  std::optional<Cell> primitive;
};

std::vector<Expr> rnn_step(const TimeStep& t, const States& states) {
  return {t.activate(0, t.input(0) + t.recall(states[0], 0, 1)[0])};
}

std::vector<Expr> gru_step(const TimeStep& t, const States& states) {
  const bool resets_late = t.in.flag("linear_before_reset");
  const Expr state = widened(states[0]);
  const std::vector<Expr> h = t.recall(states[0], 0, resets_late ? 3 : 2);
  const Expr update = t.activate(0, t.input(0) + h[0]);
  const Expr reset = t.activate(0, t.input(1) + h[1]);
  const Expr recalled = resets_late
                            ? reset * h[2]
                            : t.recall(t.in.b.map(cast(reset * state, states[0]->dtype)), 2, 1)[0];
  return {(1.0 - update) * t.activate(1, t.input(2) + recalled) + update * state};
}

std::vector<Expr> lstm_step(const TimeStep& t, const States& states) {
  const std::vector<Expr> h = t.recall(states[0], 0, 4);
  const auto sum = [&](int gate) { return t.input(gate) + h[gate]; };
  const auto opening = [&](int gate, const Expr& memory) {
    return t.activate(
        0, t.peepholes == nullptr ? sum(gate) : sum(gate) + t.gate(t.peepholes, gate) * memory);
  };
  const Expr old = states[1];
  const Expr input = opening(0, old);
  const Expr forget = t.in.flag("input_forget") ? 1.0 - input : opening(2, old);
  const Expr memory = forget * old + input * t.activate(1, sum(3));
  return {opening(1, memory) * t.activations[2](memory), memory};
}

class Layer {
 public:
  Layer(Import& in, CellRules cell)
      : in_(in),
        b_(in.b),
        cell_(std::move(cell)),
        direction_(in.choice("direction", {"forward", "reverse", "bidirectional"})),
        directions_(direction_ == "bidirectional" ? 2 : 1),
        x_(swap_layout(in.input_of_rank(0, 3))),
        hidden_(in.guards.fix(in.input_of_rank(2, 3)->dim(2))) {
    in.float_input(0);
    expect(in.integer("hidden_size", hidden_) == hidden_,
           "'hidden_size' differs from the weights' {}", hidden_);
    std::vector<std::string> defaults;
    for (int i = 0; i < directions_; ++i)
      defaults.insert(defaults.end(), cell_.activations.begin(), cell_.activations.end());
    const auto names = in.attribute<std::vector<std::string>>("activations", defaults);
    expect(names.size() >= defaults.size(), "there are {} activations, but {} are needed",
           names.size(), defaults.size());
    has_usual_activations_ =
        std::ranges::equal(std::span(names).first(defaults.size()), defaults, is_same_word);
    Parameters alphas(in, "activation_alpha");
    Parameters betas(in, "activation_beta");
    for (const std::string& name : names) activations_.push_back(activation(name, alphas, betas));
    const size_t count = cell_.activations.size();
    for (size_t which = 0; directions_ == 2 && which < count; ++which) {
      activations_[which] = [forward = activations_[which],
                             backward = activations_[count + which]](const Expr& x) {
        const Expr first = forward(x);
        const Expr second = backward(x);
        return same_tree(first, second) ? first : select(position(0) < 1.0, first, second);
      };
    }
  }

  std::vector<Value*> lower() {
    const DType dtype = x_->dtype;
    const Size width = hidden_ * cell_.gates;
    Value* biases = in_.has_input(3) ? parameter(3, {width * 2})
                                     : b_.fill({directions_, width * 2}, literal(0, dtype));
    Value* projected = project(b_.slice(biases, 1, 0, width));
    if (in_.has_input(4)) {
      lengths_ = b_.map(checked_count(in_.input_of_shape(4, {x_->dim(1)}), x_->dim(0)));
    }
    if (suits_primitive()) return as_primitive(projected, b_.slice(biases, 1, width, width));
    const TimeStep outside{
        in_,
        hidden_,
        b_.reshape(projected, {x_->dim(0), x_->dim(1), directions_, cell_.gates, hidden_}),
        b_.transpose(parameter(2, {width, hidden_}), {0, 2, 1}),
        b_.unsqueeze(b_.slice(biases, 1, width, width), 1),
        in_.has_input(7) ? b_.unsqueeze(parameter(7, {hidden_ * 3}), 1) : nullptr,
        activations_,
        integer_literal(0)};
    // Only the state that goes into a product is rounded at each step.
    States first{initial_state(5, dtype)};
    if (cell_.states == 2) first.push_back(initial_state(6, arithmetic_dtype(dtype)));
    const LoopResults results = take_steps(outside, first);

    Value* rounds = results.stacks[0];
    Value* rows =
        b_.reshape(rounds, {rounds->dim(0) * rounds->dim(1), directions_, x_->dim(1), hidden_});
    const Expr row =
        lookup(rows, {turned(position(0), position(1)), position(1), position(2), position(3)});
    Value* y = b_.map({x_->dim(0), directions_, x_->dim(1), hidden_},
                      where(is_active(position(0), position(2)), row));
    std::vector outputs{in_.flag("layout") ? b_.move_axis(y, 2, 0) : y};
    for (Value* state : results.states) outputs.push_back(swap_layout(b_.cast(state, dtype)));
    return outputs;
  }

 private:
  /// A large batch is faster with a GEMM for each step.
  bool suits_primitive() const {
    constexpr int64_t kMostWork = 1 << 25;
    return cell_.primitive && has_usual_activations_ && !in_.has("clip") && !in_.has_input(7) &&
           !in_.flag("input_forget") && Recurrent::supports(*cell_.primitive, x_->dtype, hidden_) &&
           in_.guards.less(0, x_->dim(0)) && in_.guards.less(0, x_->dim(1)) &&
           !in_.guards.less(kMostWork / (hidden_ * hidden_ * cell_.gates * directions_),
                            x_->dim(1));
  }

  std::vector<Value*> as_primitive(Value* projected, Value* bias) const {
    Value* lengths = lengths_ != nullptr ? b_.cast(b_.unsqueeze(lengths_, 0), DType::kInt64)
                                         : b_.fill({1, x_->dim(1)}, integer_literal(INT64_MAX));
    std::vector inputs{projected, parameter(2, {hidden_ * cell_.gates, hidden_}), bias, lengths};
    for (int state = 0; state < cell_.states; ++state)
      inputs.push_back(initial_state(5 + state, x_->dtype));
    std::vector<Value*> outputs =
        b_.add(Recurrent{*cell_.primitive, direction_ == "reverse"}, inputs);
    outputs[0] =
        in_.flag("layout") ? b_.move_axis(outputs[0], 1, 0) : b_.move_axis(outputs[0], 2, 1);
    for (Value*& state : std::span(outputs).subspan(1)) state = swap_layout(state);
    return outputs;
  }

  Value* swap_layout(Value* x) const { return in_.flag("layout") ? b_.move_axis(x, 0, 1) : x; }

  /// An input that has a part of `shape` for each direction.
  Value* parameter(size_t index, Shape shape) const {
    shape.insert(shape.begin(), directions_);
    return in_.input_of_shape(index, shape);
  }

  Value* initial_state(size_t index, DType dtype) const {
    Shape shape{directions_, x_->dim(1), hidden_};
    if (!in_.has_input(index)) return b_.fill(shape, literal(0, dtype));
    if (in_.flag("layout")) std::swap(shape[0], shape[1]);
    return b_.cast(swap_layout(in_.input_of_shape(index, shape)), dtype);
  }

  Value* project(Value* bias) const {
    const Size width = hidden_ * cell_.gates;
    Value* weights =
        b_.reshape(parameter(1, {width, x_->dim(2)}), {width * directions_, x_->dim(2)});
    return b_.map(Expr(b_.matmul(x_, b_.transpose(weights, {1, 0}))) +
                  b_.reshape(bias, {width * directions_}));
  }

  /// The time at which a direction takes a step, and also the step that it takes at a time.
  Expr turned(const Expr& step, const Expr& direction) const {
    const Expr backward = size_expr(x_->dim(0) - 1) - step;
    if (directions_ == 2) return select(direction < 1.0, step, backward);
    return direction_ == "reverse" ? backward : step;
  }

  Expr is_active(const Expr& time, const Expr& sample) const {
    return lengths_ == nullptr ? literal(1, DType::kBool) : time < lookup(lengths_, {sample});
  }

  /// An iteration costs a GPU about as much as a small step does, so each takes a round of several.
  /// Those beyond the end leave the states alone.
  LoopResults take_steps(const TimeStep& outside, const States& first) const {
    constexpr int64_t kMostInRound = 4;
    const Size steps = x_->dim(0);
    const int64_t in_round =
        steps.is_constant() ? std::clamp<int64_t>(steps.hint(), 1, kMostInRound) : kMostInRound;
    const Size rounds = floor_div(steps + in_round - 1, in_round);
    const LoopBody body = [&](Value* round, States states) {
      TimeStep step = outside;
      if (!round->is_constant) step.projected = capture(b_, step.projected, b_.region);
      // As operands and not literals, so that the steps share their kernels.
      Value* numbers = b_.map({in_round}, Expr(round) * integer_literal(in_round) + position(0));
      std::vector<Value*> rows;
      for (int64_t index = 0; index < in_round; ++index) {
        states = advance(step, b_.slice(numbers, 0, index, 1), states);
        rows.push_back(b_.unsqueeze(states[0], 0));
      }
      states.push_back(b_.concat(rows, 0));
      return states;
    };
    if (rounds == 1) return unroll(b_, 1, first, body);
    return add_loop(b_, add_body(b_, first, body), b_.sizes({rounds}, {}), false, rounds);
  }

  States advance(TimeStep step, const Expr& number, const States& last) const {
    step.time = turned(number, position(0));
    const Expr active = (number < size_expr(x_->dim(0))) & is_active(step.time, position(1));
    States next;
    for (const Expr& element : cell_.step(step, last)) {
      Value* old = last[next.size()];
      next.push_back(b_.map(old->shape, select(active, cast(element, old->dtype), old)));
    }
    return next;
  }

  Import& in_;
  Builder& b_;
  CellRules cell_;
  std::string direction_;
  int directions_;
  Value* x_;  // [steps, batch, features]
  int64_t hidden_;
  std::vector<Activation> activations_;  // the first few serve both directions
  bool has_usual_activations_;
  Value* lengths_ = nullptr;
};

Results rnn(Import& in) { return Layer(in, {1, 1, {"Tanh"}, rnn_step}).lower(); }
Results gru(Import& in) {
  const Cell cell = in.flag("linear_before_reset") ? Cell::kGruResetLate : Cell::kGru;
  return Layer(in, {3, 1, {"Sigmoid", "Tanh"}, gru_step, cell}).lower();
}
Results lstm(Import& in) {
  return Layer(in, {4, 2, {"Sigmoid", "Tanh", "Tanh"}, lstm_step, Cell::kLstm}).lower();
}

}  // namespace

OperatorTable recurrent_operators() {
  return {
      {"GRU", 1, 3, 6, gru},
      {"LSTM", 1, 3, 8, lstm},
      {"RNN", 1, 3, 6, rnn},
  };
}

}  // namespace reprise
