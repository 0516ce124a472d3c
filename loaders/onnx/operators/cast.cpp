// Changes of element type.
#include "loaders/onnx/compose/strings.h"
#include "loaders/onnx/operator_table.h"
#include "loaders/onnx/tensor_proto.h"

namespace reprise {
namespace {

DType target(const NodeReader& in) { return dtype_from_onnx(in.integer("to")); }
void check_target(const NodeReader& in) { target(in); }

Results convert_to(Import& in, DType dtype) { return converted(in, in.input(0), dtype); }

}  // namespace

OperatorTable cast_operators() {
  return {
      {"BitCast", 26, 1, 1, [](Import& in) -> Results { return bit_cast(in[0], target(in)); },
       check_target},
      {"Cast", 1, 1, 1, [](Import& in) { return convert_to(in, target(in)); }, check_target},
      {"CastLike", 15, 2, 2, [](Import& in) { return convert_to(in, in[1].dtype()); }},
  };
}

}  // namespace reprise
