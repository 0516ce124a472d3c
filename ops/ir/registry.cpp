#include "ops/ir/registry.h"

#include "ops/primitives/primitives.h"
#include "runtime/support/error.h"

namespace reprise {
namespace {

using Inputs = std::span<Value* const>;

std::vector<Type> infer_input(const Attributes& attributes, Inputs /*inputs*/, Guards& /*guards*/) {
  const auto& input = std::get<Input>(attributes);
  return {{input.dtype, input.shape}};
}

std::vector<Type> infer_weight(const Attributes& attributes, Inputs /*inputs*/,
                               Guards& /*guards*/) {
  const Constant& constant = *std::get<Weight>(attributes).constant;
  return {{constant.dtype, to_shape(constant.shape)}};
}

Registry built_in() {
  Registry all;
  // These need no kernel: make_program turns them into buffers, strides and Control steps.
  all.define<Input>({"input", infer_input});
  all.define<Weight>({"weight", infer_weight});
  all.define<View>(view_schema());
  all.define<Enter>(enter_schema());
  all.define<If>(if_schema());
  all.define<Loop>(loop_schema());
#define RP_REGISTER(Primitive, name)      \
  all.define<Primitive>(name##_schema()); \
  all.implement_cpu(#name, name##_cpu);   \
  all.implement_cuda(#name, name##_candidates);
  RP_PRIMITIVES(RP_REGISTER)
#undef RP_REGISTER
  return all;
}

}  // namespace

Registry::Entry& Registry::named(std::string_view name) {
  for (auto& [index, entry] : entries_) {
    if (entry.schema.name == name) return entry;
  }
  fail(Status::kInvalidArgument, "a kernel for '{}' cannot be registered before its schema", name);
}

const Registry& registry() {
  static const Registry instance = built_in();
  return instance;
}

bool is_aligned_block(const Operand& x) {
  constexpr int64_t kWidestVector = 8;
  if (bit_width(x.dtype) < 8 || !x.offset.is_multiple_of(kWidestVector)) return false;
  return x.is_dense() ||
         (x.merged_stride(0, x.rank() - 1) && x.is_aligned_along(-1, kWidestVector));
}

std::vector<Type> with_last_result(std::vector<Type> results, const Attributes& attributes) {
  if (const Formula* copy = copy_of(attributes))
    results.push_back({copy->dtype(), results[0].shape});
  if (finds_range(attributes)) results.push_back({DType::kFloat32, {Quantise::kRangeSlots, 2}});
  return results;
}

void check_formula(const Formula& formula, Inputs inputs, const Shape& shape, Guards& guards) {
  for (const Formula::Term& term : formula.terms) {
    require(term.fn != Fn::kIndex || term.integer < std::ssize(shape), Status::kInternal,
            "{} names an axis that {} lacks", formula, hints(shape));
    if (term.fn != Fn::kInput && term.fn != Fn::kLookup) continue;
    require(term.integer < std::ssize(inputs), Status::kInternal, "{} lacks an input", formula);
    const Value& input = *inputs[term.integer];
    const bool fits = term.fn == Fn::kInput ? guards.equal(input.shape, shape)
                                            : input.shape.size() == term.arguments.size();
    require(fits && input.dtype == term.dtype, Status::kInternal, "{} cannot read {}", formula,
            input);
  }
}

}  // namespace reprise
