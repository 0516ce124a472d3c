// Reductions.
#include "loaders/onnx/compose/elements.h"
#include "loaders/onnx/operator_table.h"

namespace reprise {
namespace {

Value* reduce(Import& in, Folding how, Value* x, std::optional<bool> keep_dims = {}) {
  std::vector<int> axes =
      axis_set(in.guards.fix(in.sizes_or_attribute(1, "axes").value_or(Shape{})), x->rank());
  if (axes.empty()) {
    if (in.flag("noop_with_empty_axes")) return x;
    axes = axis_range(0, x->rank());
  }
  return in.b.reduce({how}, x, axes, keep_dims.value_or(in.flag("keepdims", true)));
}

template <Folding kHow>
Results plain(Import& in) {
  return reduce(in, kHow, in.input(0));
}

Expr as_real(const Expr& x) { return is_float(x.dtype()) ? x : cast(x, DType::kFloat64); }
Expr sum(Import& in, const Expr& terms) { return reduce(in, Folding::kSum, in.b.map(terms)); }
Expr like_input(const Import& in, const Expr& x) { return cast(x, in[0].dtype()); }

Results log_sum_exp(Import& in) {
  Value* x = in.b.map(as_real(widened(in[0])));
  const auto finite_peak = [&](bool keep_dims) {
    const Expr peak = reduce(in, Folding::kMax, x, keep_dims);
    return select(call(Fn::kAbs, {peak}) < highest(x->dtype), peak, literal(0, x->dtype));
  };
  const Expr total = sum(in, call(Fn::kExp, {Expr(x) - finite_peak(true)}));
  return like_input(in, call(Fn::kLog, {total}) + finite_peak(in.flag("keepdims", true)));
}

template <Folding kHow>
Results index_of(Import& in) {
  Value* x = in.input(0);
  return in.b.reduce({kHow, in.flag("select_last_index")}, x,
                     {checked_axis(in.integer("axis", 0), x->rank())}, in.flag("keepdims", true));
}

template <Folding kHow>
Results global_pool(Import& in) {
  Value* x = in.input(0);
  return in.b.reduce({kHow}, x, axis_range(2, x->rank()), true);
}

}  // namespace

OperatorTable reduction_operators() {
  return {
      {"ArgMax", 1, 1, 1, index_of<Folding::kArgMax>},
      {"ArgMin", 1, 1, 1, index_of<Folding::kArgMin>},
      {"GlobalAveragePool", 1, 1, 1, global_pool<Folding::kMean>},
      {"GlobalMaxPool", 1, 1, 1, global_pool<Folding::kMax>},
      {"ReduceL1", 1, 1, 2, [](Import& in) -> Results { return sum(in, call(Fn::kAbs, {in[0]})); }},
      {"ReduceL2", 1, 1, 2,
       [](Import& in) -> Results {
         return like_input(in,
                           call(Fn::kSqrt, {as_real(sum(in, widened(in[0]) * widened(in[0])))}));
       }},
      {"ReduceLogSum", 1, 1, 2,
       [](Import& in) -> Results {
         return like_input(in, call(Fn::kLog, {as_real(sum(in, widened(in[0])))}));
       }},
      {"ReduceLogSumExp", 1, 1, 2, log_sum_exp},
      {"ReduceMax", 1, 1, 2, plain<Folding::kMax>},
      {"ReduceMean", 1, 1, 2, plain<Folding::kMean>},
      {"ReduceMin", 1, 1, 2, plain<Folding::kMin>},
      {"ReduceProd", 1, 1, 2, plain<Folding::kProduct>},
      {"ReduceSum", 1, 1, 2, plain<Folding::kSum>},
      {"ReduceSumSquare", 1, 1, 2,
       [](Import& in) -> Results {
         return like_input(in, sum(in, widened(in[0]) * widened(in[0])));
       }},
  };
}

}  // namespace reprise
