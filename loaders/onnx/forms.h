// The op list knows only tensors, so a request's inputs and outputs are flattened.
//
// Each side starts with one tensor for each of the model's ports, in order; a port that is no
// tensor has an empty one in its place. The items of sequences and maps follow. Inputs then go on
// with the initializers that the request replaces, and last the state of the random numbers.
#pragma once

#include <cstdint>
#include <vector>

namespace reprise {

/// What a port holds in one request.
struct Form {
  enum class Kind : uint8_t { kTensor, kEmpty, kSequence, kMap };

  Kind kind = Kind::kTensor;
  /// Its tensors, among all of its side. Those of a map are its keys and its values.
  int first = 0, count = 0;

  bool operator==(const Form&) const = default;
};

/// One for each port. Those of the inputs go on with one for each overridable initializer, which is
/// empty unless it is replaced.
using Forms = std::vector<Form>;

struct PortForms {
  Forms inputs, outputs;
};

}  // namespace reprise
