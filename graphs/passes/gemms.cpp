// Rules that reshape GEMMs.
#include <algorithm>
#include <cmath>

#include "graphs/passes/inlining.h"
#include "graphs/passes/passes.h"
#include "graphs/passes/weights.h"
#include "ops/primitives/cpu.h"
#include "runtime/support/text.h"

namespace reprise {
namespace {

bool only_adds_bias(const Op& op) {
  const Expr epilogue = epilogue_expr(op);
  return epilogue.fn() == Fn::kAdd && epilogue[0].fn() == Fn::kCore &&
         epilogue[1].fn() == Fn::kInput && behind_views(epilogue[1].value())->is_constant;
}

/// An operand of a quantised GEMM's epilogue that is the same for all columns, such as the scale of
/// A, as one column; else null.
Value* as_column(Builder& b, const Op& op, Value* operand) {
  const int last = operand->rank() - 1;
  const bool is_column =
      is_quantised(op.inputs[0]->dtype) && trace(operand).is_constant_along(last);
  return is_column ? b.slice(operand, last, 0, 1) : nullptr;
}

/// Quantised siblings may differ in their scales and zero points, and still merge.
Gemm without_factors(const Op& op) {
  Gemm gemm = *op.as<Gemm>();
  for (Formula::Term& term : gemm.epilogue.terms) {
    if (is_quantised(op.inputs[0]->dtype) && term.fn == Fn::kLiteral &&
        (is_float(term.dtype) || term.dtype == DType::kInt32))
      term = {literal(0, term.dtype).token(), {}};
  }
  return gemm;
}

/// The siblings' epilogue over `inputs`, with a vector for each literal in which they differ.
Expr merged_epilogue(Builder& b, const std::vector<const Op*>& siblings, std::vector<Value*> inputs,
                     const Shape& shape) {
  Formula formula = siblings[0]->as<Gemm>()->epilogue;
  for (size_t index = 0; index < formula.terms.size(); ++index) {
    Formula::Term& term = formula.terms[index];
    std::vector<double> values;
    bool differs = false;
    for (const Op* sibling : siblings) {
      const Formula::Term& own = sibling->as<Gemm>()->epilogue.terms[index];
      differs |= to_string(own) != to_string(term);
      values.insert(values.end(), sibling->outputs[0]->dim(-1).hint(),
                    is_float(own.dtype) ? own.real : static_cast<double>(own.integer));
    }
    if (!differs) continue;
    // A 16-bit literal may be more exact than its dtype. Zero points must be seen to be whole.
    const bool is_whole = std::ranges::all_of(
        values, [](double x) { return x == std::trunc(x) && std::abs(x) < 256; });
    const DType dtype = is_whole ? DType::kInt16 : arithmetic_dtype(term.dtype);
    inputs.push_back(
        b.broadcast(b.constant(Tensor::from_doubles(dtype, {std::ssize(values)}, values)), shape));
    term = {Token{Fn::kInput, term.dtype, std::ssize(inputs) - 1}, {}};
  }
  return transform(to_expr(formula, inputs), [&](const Expr& node) {
    if (node.fn() != Fn::kInput || node.value()->dtype == node.dtype()) return node;
    return is_half_width(node.dtype())
               ? unrounded_product(cast(node.value(), DType::kFloat32), literal(1, DType::kFloat32),
                                   node.dtype())
               : cast(node.value(), node.dtype());
  });
}

void merge(Rewriter& r, const std::vector<const Op*>& siblings) {
  const Op& first = *siblings[0];
  Shape shape = first.outputs[0]->shape;
  shape.back() = 0;
  std::vector<int> all_nodes;
  for (const Op* sibling : siblings) {
    shape.back() += sibling->outputs[0]->dim(-1);
    all_nodes.insert(all_nodes.end(), sibling->nodes.begin(), sibling->nodes.end());
  }
  std::vector<Value*> inputs{first.inputs[0]};
  for (size_t slot = 1; slot < first.inputs.size(); ++slot) {
    if (slot > 1 && as_constant_vector(r, first.inputs[slot]) == nullptr) {
      inputs.push_back(r.broadcast(as_column(r, first, first.inputs[slot]), shape));
      continue;
    }
    std::vector<Value*> parts;
    parts.reserve(siblings.size());
    for (const Op* sibling : siblings)
      parts.push_back(slot == 1 ? sibling->inputs[1]
                                : as_constant_vector(r, sibling->inputs[slot]));
    inputs.push_back(slot == 1 ? stack_weights(r, parts) : r.broadcast(r.concat(parts, 0), shape));
  }
  r.nodes = std::move(all_nodes);
  Value* all = with_epilogue(r, first, merged_epilogue(r, siblings, inputs, shape),
                             {inputs[0], inputs[1]})[0];
  Size start;
  for (const Op* sibling : siblings) {
    const Size count = sibling->outputs[0]->dim(-1);
    r.nodes = sibling->nodes;
    r.replace(*sibling, r.slice(all, all->rank() - 1, start, count));
    start += count;
  }
}

}  // namespace

bool bias_like_siblings(Graph& graph) {
  std::set<const Value*> read_with_bias;
  for (const Op* op : graph.live_ops()) {
    if (has_weights(*op) && only_adds_bias(*op)) read_with_bias.insert(op->inputs[0]);
  }
  return Rewriter::sweep(graph, [&](Rewriter& r, const Op& op) {
    const Value& result = *op.outputs[0];
    if (!has_weights(op) || !op.as<Gemm>()->epilogue.is_identity() ||
        !read_with_bias.contains(op.inputs[0]))
      return;
    const std::vector<double> zeros(result.dim(-1).hint(), -0.0);  // x + -0 is x, even for -0
    Value* bias = r.constant(Tensor::from_doubles(result.dtype, {std::ssize(zeros)}, zeros));
    r.replace(op, with_epilogue(r, op, core(result.dtype) + r.broadcast(bias, result.shape))[0]);
  });
}

bool merge_sibling_gemms(Graph& graph) {
  Builder b(graph);
  // A merged result is strided, which an output would pay for with a copy.
  std::set<const Value*> wanted_dense;
  for (Value* output : graph.outputs) wanted_dense.insert(behind_views(output));
  std::map<std::string, std::vector<const Op*>> families;
  for (const Op* op : graph.live_ops()) {
    if (!has_weights(*op) || wanted_dense.contains(op->outputs[0])) continue;
    std::string key = text("{} {} {}", op->inputs[0]->id, Attributes(without_factors(*op)),
                           packing_of(op->inputs[1]));
    bool by_column = true;
    for (Value* operand : std::span(op->inputs).subspan(2)) {
      key += to_string(operand->dtype);
      if (as_constant_vector(b, operand) != nullptr) continue;
      Value* column = as_column(b, *op, operand);
      const Layout layout = trace(operand);
      by_column &= column != nullptr && layout.is_strided();
      if (by_column) key += text(" {}+{}{}", layout.base->id, layout.offset, layout.strides());
    }
    if (by_column) families[key].push_back(op);
  }
  std::map<const Op*, const std::vector<const Op*>*> by_first;
  for (const auto& [key, family] : families) {
    if (family.size() > 1) by_first[family[0]] = &family;
  }
  return Rewriter::sweep(graph, [&](Rewriter& r, const Op& op) {
    if (const auto found = by_first.find(&op); found != by_first.end()) merge(r, *found->second);
  });
}

void pad_gemm(Rewriter& r, const Op& op) {
  constexpr int64_t kMultiple = 8;
  constexpr int64_t kLeastWeights = 1
                                    << 14;  // below this, the copies that padding brings cost more
  if (!has_weights(op) || op.inputs[1]->from<Unpack>() != nullptr) return;
  if (const DType dtype = op.inputs[1]->dtype; !is_half_width(dtype) && !is_quantised(dtype))
    return;
  const Dims weights = hints(op.inputs[1]->shape);
  const int64_t more_n = round_up(weights[0], kMultiple) - weights[0];
  const int64_t more_k = round_up(weights[1], kMultiple) - weights[1];
  if (more_n + more_k == 0 || weights[0] * weights[1] < kLeastWeights) return;
  const auto widened = [&](Value* x, int axis, int64_t more) {
    Shape after(x->rank());
    after[axis] = more;
    return r.pad(x, Shape(x->rank()), after, literal(0, x->dtype));
  };
  const int last = op.inputs[0]->rank() - 1;
  Shape shape = op.outputs[0]->shape;
  shape.back() += more_n;
  std::vector<Value*> inputs{widened(op.inputs[0], last, more_k),
                             widened(widened(op.inputs[1], 1, more_k), 0, more_n)};
  for (Value* operand : std::span(op.inputs).subspan(2)) {
    Value* vector = as_constant_vector(r, operand);
    inputs.push_back(vector != nullptr ? r.broadcast(widened(vector, 0, more_n), shape)
                                       : widened(operand, last, more_n));
  }
  r.replace(op, r.slice(r.add(op.attributes, inputs)[0], last, 0, weights[0]));
}

}  // namespace reprise
