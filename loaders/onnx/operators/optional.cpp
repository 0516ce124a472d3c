// Optionals, and the operators that take a value of any kind. Whether an optional is empty is known
// while the model is lowered.
#include "loaders/onnx/operator_table.h"

namespace reprise {
namespace {

bool has_element(const Import& in) {
  return in.has_input(0) && !std::holds_alternative<Nothing>(in.bindings[0]);
}

Results identity(Import& in) {
  expect(in.has_input(0), "input 0 is missing");
  return in.bindings;
}

Results wrap(Import& in) { return std::vector{has_element(in) ? in.bindings[0] : Nothing{}}; }

Results unwrap(Import& in) {
  require(has_element(in), Status::kBadRequest, "the optional is empty");
  return in.bindings;
}

}  // namespace

OperatorTable optional_operators() {
  return {
      {"Identity", 1, 1, 1, identity},
      {"Optional", 15, 0, 1, wrap},
      {"OptionalGetElement", 15, 1, 1, unwrap},
      {"OptionalHasElement", 15, 0, 1,
       [](Import& in) -> Results {
         return in.b.sizes({has_element(in) ? 1 : 0}, {}, DType::kBool);
       }},
  };
}

}  // namespace reprise
