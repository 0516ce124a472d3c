#include "graphs/padding/mask_reader.h"
#include "graphs/padding/padding.h"
#include "ops/ir/builder.h"

namespace reprise {

bool zero_padded_rows(Graph& graph) {
  Value* mask = find_padding_mask(graph);
  if (mask == nullptr) return false;
  TokenTracker tokens(*mask);
  for (const Op* op : graph.live_ops()) tokens.add(*op);
  Builder b(graph);
  for (Value*& output : graph.outputs) {
    // Others, such as attention's weights or a KV cache, are not rows of tokens.
    const std::optional<TokenAxes> axes = tokens.of(output);
    if (!axes || axes->is_shared || axes->batch > axes->length || axes->length > 1 ||
        output->dtype == DType::kString)
      continue;
    Shape shape(output->rank(), 1);
    shape[axes->batch] *= tokens.batch;
    shape[axes->length] *= tokens.length;
    b.nodes = output->op->nodes;
    const Expr is_padded = !Expr(b.reshape(mask, shape));
    output = b.map(output->shape, select(is_padded, literal(0, output->dtype), output));
  }
  return true;
}

}  // namespace reprise
