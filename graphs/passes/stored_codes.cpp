// A dequantised value is stored as its codes, which take a half or a quarter of the room. Each
// reader dequantises what it loads.
#include <algorithm>
#include <utility>

#include "graphs/passes/inlining.h"
#include "graphs/passes/matching.h"
#include "graphs/passes/passes.h"

namespace reprise {
namespace {

std::optional<Expr> last_expr(const Op& op) {
  if (op.as<Map>() != nullptr) return expr_of(op);
  const bool has_one = epilogue_of(op.attributes) != nullptr && op.outputs.size() == 1;
  return has_one ? std::optional(epilogue_expr(op)) : std::nullopt;
}

/// The codes, if `x` only shifts and scales them by literals.
std::optional<Expr> codes_of(const Expr& x) {
  if (!is_float(x.dtype()) || is_storage_only(x.dtype())) return std::nullopt;
  if (x.fn() == Fn::kCast && is_quantised(x[0].dtype())) return x[0];
  const bool is_affine = (x.fn() == Fn::kMul || x.fn() == Fn::kSub) && x[1].as_literal();
  return is_affine || is_float_cast(x) ? codes_of(x[0]) : std::nullopt;
}

/// Whether only a formula reads that input.
bool can_dequantise(const Op& op, size_t slot) {
  const bool is_gemm = op.as<Gemm>() != nullptr || op.as<Conv>() != nullptr;
  return op.as<Map>() != nullptr ||
         (is_gemm && std::cmp_greater_equal(slot, own_operand_count(op.attributes)));
}

Value* with_last_expr(Builder& b, const Op& op, const Expr& x) {
  return op.as<Map>() != nullptr ? b.map(op.outputs[0]->shape, x) : with_epilogue(b, op, x)[0];
}

}  // namespace

bool store_codes(Graph& graph) {
  std::unordered_set<const Value*> needed_whole;
  for (Value* output : graph.outputs) needed_whole.insert(behind_views(output));
  for (const Op* op : graph.live_ops()) {
    for (size_t slot = 0; op->as<View>() == nullptr && slot < op->inputs.size(); ++slot) {
      if (!can_dequantise(*op, slot)) needed_whole.insert(behind_views(op->inputs[slot]));
    }
  }
  std::unordered_set<const Value*> dequantised;
  const auto is_dequantised = [&](Value* x) { return dequantised.contains(behind_views(x)); };
  return Rewriter::sweep(graph, [&](Rewriter& r, const Op& op) {
    Value* result = op.outputs[0];
    std::optional<Expr> element = result->is_constant ? std::nullopt : last_expr(op);
    if (!element) return;
    const bool reads_codes = std::ranges::any_of(op.inputs, is_dequantised);
    if (reads_codes) {
      element = transform(*element, [&](const Expr& node) {
        if (node.value() == nullptr || !is_dequantised(node.value())) return node;
        const std::optional<Expr> read = formula_behind(r, node.value());
        return !read ? node : node.fn() == Fn::kInput ? *read : at_indices(*read, node.arguments());
      });
    }
    const std::optional<Expr> codes =
        needed_whole.contains(result) ? std::nullopt : codes_of(*element);
    if (codes) {
      Value* real = r.map(replace_node(*element, *codes, with_last_expr(r, op, *codes)));
      dequantised.insert(real);
      r.replace(op, real);
    } else if (reads_codes) {
      r.replace(op, with_last_expr(r, op, *element));
    }
  });
}

}  // namespace reprise
