// Recurrent layers, unrolled: the inputs of all steps go through one product, then each step has
// its own. Each new length is therefore lowered anew.
#include "loaders/onnx/compose/elements.h"
#include "loaders/onnx/operator_table.h"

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
  if (name == "Sigmoid") return [](const Expr& x) { return of(Fn::kSigmoid, x); };
  if (name == "Tanh") return [](const Expr& x) { return of(Fn::kTanh, x); };
  if (name == "Relu") return [](const Expr& x) { return maximum(x, 0.0); };
  if (name == "Softsign") return [](const Expr& x) { return x / (1.0 + of(Fn::kAbs, x)); };
  if (name == "Softplus") return softplus;
  if (name == "Elu") return [a = alphas.next(1)](const Expr& x) { return elu(x, a); };
  if (name == "LeakyRelu")
    return [a = alphas.next(0.01)](const Expr& x) { return select(x < 0.0, x * a, x); };
  if (name == "ThresholdedRelu")
    return [a = alphas.next(1)](const Expr& x) { return where(a < x, x); };
  if (name == "Affine")
    return [a = alphas.next(1), b = betas.next(0)](const Expr& x) { return x * a + b; };
  if (name == "ScaledTanh") {
    return
        [a = alphas.next(1), b = betas.next(1)](const Expr& x) { return a * of(Fn::kTanh, x * b); };
  }
  expect(name == "HardSigmoid", "'{}' is not an activation of recurrent layers", name);
  return
      [a = alphas.next(0.2), b = betas.next(0.5)](const Expr& x) { return clamp(x * a + b, 0, 1); };
}

/// One direction of a layer, as a cell sees it.
struct Direction {
  Import& in;
  Size hidden;
  Value* weights;    // [hidden, gates × hidden]
  Value* bias;       // for the product with those weights
  Value* peepholes;  // may be null
  std::span<const Activation> activations;

  /// `count` gates of a tensor whose last axis has all of them.
  Value* gates(Value* all, int first, int count = 1) const {
    return in.b.slice(all, all->rank() - 1, hidden * first, hidden * count);
  }
  Expr gate(Value* all, int index) const { return widened(gates(all, index)); }
  Value* project(Value* state, int first, int count) const {
    return in.b.map(Expr(in.b.matmul(state, gates(weights, first, count))) +
                    gates(bias, first, count));
  }
  Expr activate(size_t which, const Expr& x) const {
    return activations[which](in.has("clip") ? clamp(x, -in.real("clip"), in.real("clip")) : x);
  }
};

struct Cell {
  int gates, states;
  std::vector<std::string> activations;
  /// The next states, from this step's projected input and the last states.
  std::vector<Expr> (*step)(const Direction&, Value* x, const std::vector<Value*>& states);
};

std::vector<Expr> rnn_step(const Direction& d, Value* x, const std::vector<Value*>& states) {
  return {d.activate(0, widened(x) + widened(d.project(states[0], 0, 1)))};
}

std::vector<Expr> gru_step(const Direction& d, Value* x, const std::vector<Value*>& states) {
  const bool resets_late = d.in.flag("linear_before_reset");
  const Expr state = widened(states[0]);
  Value* h = d.project(states[0], 0, resets_late ? 3 : 2);
  const Expr update = d.activate(0, d.gate(x, 0) + d.gate(h, 0));
  const Expr reset = d.activate(0, d.gate(x, 1) + d.gate(h, 1));
  const Expr recalled = resets_late
                            ? reset * d.gate(h, 2)
                            : widened(d.project(d.in.b.map(cast(reset * state, x->dtype)), 2, 1));
  return {(1.0 - update) * d.activate(1, d.gate(x, 2) + recalled) + update * state};
}

std::vector<Expr> lstm_step(const Direction& d, Value* x, const std::vector<Value*>& states) {
  Value* h = d.project(states[0], 0, 4);
  const auto sum = [&](int gate) { return d.gate(x, gate) + d.gate(h, gate); };
  const auto opening = [&](int gate, const Expr& memory) {
    return d.activate(
        0, d.peepholes == nullptr ? sum(gate) : sum(gate) + d.gate(d.peepholes, gate) * memory);
  };
  const Expr old = widened(states[1]);
  const Expr input = opening(0, old);
  const Expr forget = d.in.flag("input_forget") ? 1.0 - input : opening(2, old);
  const Expr memory = d.in.b.map(forget * old + input * d.activate(1, sum(3)));
  return {opening(1, memory) * d.activations[2](memory), memory};
}

class Layer {
 public:
  Layer(Import& in, Cell cell)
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
    Parameters alphas(in, "activation_alpha");
    Parameters betas(in, "activation_beta");
    for (const std::string& name : names) activations_.push_back(activation(name, alphas, betas));
  }

  std::vector<Value*> lower() {
    std::vector<std::vector<Value*>> parts(1 + cell_.states);
    for (int direction = 0; direction < directions_; ++direction) {
      const std::vector<Value*> results = run(direction);
      for (size_t i = 0; i < parts.size(); ++i)
        parts[i].push_back(b_.unsqueeze(results[i], i == 0 ? 1 : 0));
    }
    Value* y = b_.concat(parts[0], 1);
    std::vector outputs{in_.flag("layout") ? b_.move_axis(y, 2, 0) : y};
    for (size_t i = 1; i < parts.size(); ++i)
      outputs.push_back(swap_layout(b_.concat(parts[i], 0)));
    return outputs;
  }

 private:
  Value* swap_layout(Value* x) const { return in_.flag("layout") ? b_.move_axis(x, 0, 1) : x; }
  Value* entry(Value* x, int64_t index) const { return b_.squeeze(b_.slice(x, 0, index, 1), 0); }

  /// This direction's part of an input that has one of `shape` for each.
  Value* parameter(size_t index, int direction, Shape shape) const {
    shape.insert(shape.begin(), directions_);
    return entry(in_.input_of_shape(index, shape), direction);
  }

  Value* initial_state(size_t index, int direction) const {
    const Size batch = x_->dim(1);
    if (!in_.has_input(index)) return b_.fill({batch, hidden_}, literal(0, x_->dtype));
    const Shape shape = in_.flag("layout") ? Shape{batch, directions_, hidden_}
                                           : Shape{directions_, batch, hidden_};
    return entry(swap_layout(in_.input_of_shape(index, shape)), direction);
  }

  /// Gives the outputs of all steps, and then the last states.
  std::vector<Value*> run(int direction) const {
    const DType dtype = x_->dtype;
    const Size width = hidden_ * cell_.gates;
    Value* biases = in_.has_input(3) ? parameter(3, direction, {width * 2})
                                     : b_.fill({width * 2}, literal(0, dtype));
    Value* products =
        b_.matmul(x_, b_.transpose(parameter(1, direction, {width, x_->dim(2)}), {1, 0}));
    Value* projected = b_.map(Expr(products) + b_.slice(biases, 0, 0, width));
    const size_t count = cell_.activations.size();
    const Direction context{in_,
                            hidden_,
                            b_.transpose(parameter(2, direction, {width, hidden_}), {1, 0}),
                            b_.slice(biases, 0, width, width),
                            in_.has_input(7) ? parameter(7, direction, {hidden_ * 3}) : nullptr,
                            std::span(activations_).subspan(direction * count, count)};
    std::vector<Value*> states(cell_.states);
    for (int i = 0; i < cell_.states; ++i) states[i] = initial_state(5 + i, direction);
    const int64_t steps = in_.unrolled_steps(x_->dim(0));
    Value* active = active_steps();
    std::vector<Value*> rows(steps);
    for (int64_t step = 0; step < steps; ++step) {
      const int64_t time = direction == 1 || direction_ == "reverse" ? steps - 1 - step : step;
      const std::vector<Expr> next = cell_.step(context, entry(projected, time), states);
      const Expr is_active =
          in_.has_input(4) ? Expr(entry(active, time)) : literal(1, DType::kBool);
      for (size_t i = 0; i < states.size(); ++i) {
        // Only the state that goes into a product is rounded at each step.
        const DType kept = i == 0 ? dtype : next[i].dtype();
        states[i] = b_.map(select(is_active, cast(next[i], kept), cast(states[i], kept)));
      }
      rows[time] = b_.unsqueeze(states[0], 0);
    }
    std::vector results{b_.map(where(active, b_.concat(rows, 0)))};
    for (Value* state : states) results.push_back(b_.cast(state, dtype));
    return results;
  }

  /// [steps, batch, 1]: whether a step lies within a sample's length.
  Value* active_steps() const {
    if (!in_.has_input(4)) return b_.fill({}, literal(1, DType::kBool));
    const Expr length = b_.unsqueeze(in_.input_of_shape(4, {x_->dim(1)}), 1);
    return b_.map({x_->dim(0), x_->dim(1), 1}, position(0) < checked_count(length, x_->dim(0)));
  }

  Import& in_;
  Builder& b_;
  Cell cell_;
  std::string direction_;
  int directions_;
  Value* x_;  // [steps, batch, features]
  int64_t hidden_;
  std::vector<Activation> activations_;
};

Results rnn(Import& in) { return Layer(in, {1, 1, {"Tanh"}, rnn_step}).lower(); }
Results gru(Import& in) { return Layer(in, {3, 1, {"Sigmoid", "Tanh"}, gru_step}).lower(); }
Results lstm(Import& in) {
  return Layer(in, {4, 2, {"Sigmoid", "Tanh", "Tanh"}, lstm_step}).lower();
}

}  // namespace

OperatorTable recurrent_operators() {
  return {
      {"GRU", 3, 3, 6, gru},
      {"LSTM", 1, 3, 8, lstm},
      {"RNN", 1, 3, 6, rnn},
  };
}

}  // namespace reprise
