#include "ops/ir/registry.h"

#include <gtest/gtest.h>

#include "ops/ir/builder.h"
#include "runtime/support/error.h"

namespace reprise {
namespace {

void do_nothing(const CpuCall& /*call*/) {}

TEST(Registry, RefusesAKernelBeforeItsSchema) {
  Registry own;
  EXPECT_THROW(own.implement_cpu("softmax", do_nothing), Error);
  EXPECT_THROW(own.implement_cuda("softmax", registry().cuda(Softmax{})), Error);
  own.define<Softmax>(registry().schema(Softmax{}));
  own.implement_cpu("softmax", do_nothing);
  EXPECT_EQ(own.cpu(Softmax{}), do_nothing);
  EXPECT_EQ(own.cuda(Softmax{}), nullptr);
}

template <class... Primitives>
std::vector<Attributes> one_of_each(const std::variant<Primitives...>& /*any*/) {
  return {Primitives{}...};
}

TEST(Registry, EachPrimitiveThatComputesRunsOnBothDevices) {
  // These become buffers, strides and control steps.
  const std::set<std::string> structural{"input", "weight", "view", "enter", "if", "loop"};
  std::set<std::string> names;
  for (const Attributes& op : one_of_each(Attributes())) {
    const std::string name = registry().schema(op).name;
    const bool computes = !structural.contains(name);
    EXPECT_TRUE(names.insert(name).second) << name;
    EXPECT_EQ(registry().cpu(op) != nullptr, computes) << name;
    EXPECT_EQ(registry().cuda(op) != nullptr, computes) << name;
  }
}

TEST(Schema, ChecksOperandsWhenAnOpIsAddedAndAgainInTheVerifier) {
  ConstantPool pool;
  Graph graph(pool);
  Builder b(graph);
  Value* x = b.input(0, DType::kFloat32, {2, 3});
  Value* misfit = b.input(1, DType::kFloat32, {4, 5});
  const Gemm gemm{Formula::of_core(DType::kFloat32)};
  EXPECT_THROW(b.add(gemm, {x, misfit}), Error);
  graph.outputs = b.add(gemm, {x, x});
  EXPECT_EQ(hints(graph.outputs[0]->shape), (Dims{2, 2}));
  EXPECT_NO_THROW(graph.verify());
  graph.outputs[0]->op->inputs[1] = misfit;
  EXPECT_THROW(graph.verify(), Error);
}

}  // namespace
}  // namespace reprise
