#include "ops/primitives/primitives.h"
#include "runtime/support/error.h"

namespace reprise {
namespace {

std::vector<Type> infer(const Attributes& attributes, std::span<Value* const> inputs,
                        Guards& guards) {
  const auto& view = std::get<View>(attributes);
  const Value& x = *inputs[0];
  if (view.kind == View::Kind::kReshape) {
    require(guards.equal(product(x.shape), product(view.shape)), Status::kBadRequest,
            "the shape {} cannot be reshaped to {}", hints(x.shape), hints(view.shape));
  } else {
    require(x.shape.size() == view.shape.size(), Status::kInternal,
            "only a reshape changes the rank");
  }
  return {{x.dtype, view.shape}};
}

}  // namespace

Schema view_schema() { return {"view", infer}; }

}  // namespace reprise
