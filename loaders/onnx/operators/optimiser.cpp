// One step of gradient descent. The inputs are the rate, the number of the step, and then groups
// of equal length: the tensors, their gradients, and each kind of state.
#include "loaders/onnx/compose/elements.h"
#include "loaders/onnx/operator_table.h"

namespace reprise {
namespace {

struct Update {
  Expr rate, step, x, gradient;
  std::vector<Expr> state;
};
/// Gives the new tensor, and then its new state.
using Rule = std::vector<Expr> (*)(const Import&, const Update&);

template <Rule kRule, size_t kStates>
Results optimise(Import& in) {
  const size_t count = (in.inputs.size() - 2) / (kStates + 2);
  expect(in.inputs.size() == 2 + count * (kStates + 2), "each tensor needs {} inputs", kStates + 2);
  std::vector<Value*> results(count * (kStates + 1));
  for (size_t index = 0; index < count; ++index) {
    const auto group = [&](size_t number) { return in[2 + number * count + index]; };
    const Expr x = group(0);
    Update update{cast(in.scalar(0), x.dtype()), cast(in.scalar(1), x.dtype()), x,
                  in.real("norm_coefficient", 0) * x + group(1)};
    for (size_t state = 0; state < kStates; ++state) update.state.push_back(group(2 + state));
    for (size_t output = index; const Expr& result : kRule(in, update)) {
      results[output] = in.b.map(result);
      output += count;
    }
  }
  return results;
}

std::vector<Expr> adagrad(const Import& in, const Update& u) {
  const Expr rate = u.rate / (1.0 + u.step * in.real("decay_factor", 0));
  const Expr squares = u.state[0] + u.gradient * u.gradient;
  return {u.x - rate * u.gradient / (of(Fn::kSqrt, squares) + in.real("epsilon", 1e-6F)), squares};
}

std::vector<Expr> adam(const Import& in, const Update& u) {
  const double alpha = in.real("alpha", 0.9F);
  const double beta = in.real("beta", 0.999F);
  const Expr mean = alpha * u.state[0] + (1 - alpha) * u.gradient;
  const Expr squares = beta * u.state[1] + (1 - beta) * u.gradient * u.gradient;
  const auto warmth = [&](double decay) {
    return 1.0 - call(Fn::kPow, {literal(decay, u.x.dtype()), u.step});
  };
  const Expr rate =
      select(0.0 < u.step, u.rate * of(Fn::kSqrt, warmth(beta)) / warmth(alpha), u.rate);
  const Expr moved = u.x - rate * mean / (of(Fn::kSqrt, squares) + in.real("epsilon", 1e-6F));
  return {(1 - in.real("norm_coefficient_post", 0)) * moved, mean, squares};
}

std::vector<Expr> momentum(const Import& in, const Update& u) {
  const double alpha = in.real("alpha");
  const Expr speed =
      alpha * u.state[0] + select(0.0 < u.step, in.real("beta") * u.gradient, u.gradient);
  const bool looks_ahead = in.choice("mode", {"standard", "nesterov"}) == "nesterov";
  return {u.x - u.rate * (looks_ahead ? u.gradient + alpha * speed : speed), speed};
}

}  // namespace

OperatorTable optimiser_operators() {
  return {
      {"ai.onnx.preview.training.Adagrad", 1, 5, kAnyCount, optimise<adagrad, 1>},
      {"ai.onnx.preview.training.Adam", 1, 6, kAnyCount, optimise<adam, 2>},
      {"ai.onnx.preview.training.Momentum", 1, 5, kAnyCount, optimise<momentum, 1>},
  };
}

}  // namespace reprise
