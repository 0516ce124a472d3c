// PyTorch's `out[mask] = f(x[mask])`, which a file spells with NonZero, GatherND and ScatterND.
// Each NonZero would end a stage. But where f treats each row alone, the whole is a Where.
#pragma once

#include <list>

#include "loaders/onnx/compose/masked_rows.h"
#include "loaders/onnx/node_run.h"

namespace reprise {

/// If what follows from the NonZero `first` all ends in scatters: the last of those. `last_readers`
/// has the last node that reads each name, or one beyond all for an output.
std::optional<int> end_of_masked_update(const OnnxGraph& graph, int first,
                                        const std::map<std::string, int>& last_readers);

class MaskedUpdate final : public NodeRun {
 public:
  explicit MaskedUpdate(int last) : last_(last) {}

  bool goes_on(int node) const override { return node <= last_; }
  Value* lower(const Import& in) override;
  void finish(std::span<Value* const> live) const override;

 private:
  struct Selection {
    Selection(Builder& b, Value* mask);

    const Value* mask;
    MaskedRows rows;
    Value* coordinates;  // [count, rank]
  };

  /// The selection whose coordinates the node applies to axes of the mask's shape, or null.
  Selection* selection_for(const Import& in);

  int last_;
  std::list<Selection> selections_;
};

}  // namespace reprise
