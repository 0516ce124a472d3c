// What the numeric operators do when they meet strings.
#pragma once

#include "loaders/onnx/import.h"

namespace reprise {

/// Cast, where either side may be a string.
Value* converted(Import& in, Value* x, DType dtype);
/// Broadcasts its operands.
Value* equal_strings(Import& in, Value* left, Value* right);
/// Integers that compare as the strings do.
Value* string_ranks(Import& in, Value* x);
/// Both operands, broadcast to one shape. Fails unless they are strings.
std::vector<Value*> paired_strings(Import& in, Value* left, Value* right);

}  // namespace reprise
