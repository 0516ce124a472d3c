// A mixture of experts, as PyTorch traces it: a OneHot of the router's TopK, and for each expert a
// NonZero that finds its tokens, their way through its weights, and a scatter into the sum. If all
// experts compute alike, the first one's ops are built once for every token and choice, with
// grouped GEMMs.
#pragma once

#include "loaders/onnx/compose/masked_rows.h"
#include "loaders/onnx/node_run.h"

namespace reprise {

/// A quick look at the nodes round the OneHot of this number.
bool may_loop_over_experts(const OnnxGraph& graph, int one_hot);

class ExpertLoop final : public NodeRun {
 public:
  bool goes_on(int /*node*/) const override { return !rows_ || summed_ < experts_.size(); }
  Value* lower(const Import& in) override;
  void finish(std::span<Value* const> live) const override;

 private:
  struct Expert {
    Value* coordinates = nullptr;  // [count, 2], of its tokens and their choices
    Value* results = nullptr;      // [count, width]
    Value* scattered = nullptr;    // until it has joined the sum
  };

  Value* begin(const Import& in);
  Value* find_tokens(Builder& b, Value* mask);
  Value* scatter(const Import& in);
  Value* add_to_sum(Builder& b, Value* sum, Value* scattered);
  /// Whether `value` is to this expert what `model` is to the first. It notes their weights.
  bool computes_alike(size_t expert, const Value* value, const Value* model);
  Value* all_experts(Builder& b);

  // Stand-ins, but for the first two.
  Value *chosen_ = nullptr, *start_ = nullptr, *one_hot_ = nullptr, *sum_ = nullptr;
  std::optional<MaskedRows> rows_;
  std::optional<int> token_axis_;
  std::vector<Expert> experts_;
  size_t summed_ = 0;
  std::map<const Value*, const Value*> alike_;
  std::map<const Op*, std::vector<Value*>> weights_;  // for each GEMM of the first, every expert's
};

}  // namespace reprise
