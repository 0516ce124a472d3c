// PyTorch's `out[mask] = f(x[mask])`, which a file spells with NonZero, GatherND and ScatterND.
// Each NonZero would end a stage. But where f treats each row alone, the whole is a Where.
#pragma once

#include <list>

#include "loaders/onnx/compose/masked_rows.h"
#include "loaders/onnx/import.h"

namespace reprise {

/// If what follows from the NonZero `first` all ends in scatters: the last of those. `last_readers`
/// has the last node that reads each name, or one beyond all for an output.
std::optional<int> end_of_masked_update(const OnnxGraph& graph, int first,
                                        const std::map<std::string, int>& last_readers);

/// Sees each node of such a run before its importer does. What does not fit fails with
/// kUnsupported, and the run must then be lowered again in the ordinary way.
class MaskedUpdate {
 public:
  /// The node's result, or null if it is for its importer.
  Value* lower(const Import& in);
  /// `live` are the values that outlast the run.
  void finish(std::span<Value* const> live) const;

 private:
  struct Selection {
    Selection(Builder& b, Value* mask);

    const Value* mask;
    MaskedRows rows;
    Value* coordinates;  // [count, rank]
  };

  /// The selection whose coordinates the node applies to axes of the mask's shape, or null.
  Selection* selection_for(const Import& in);

  std::list<Selection> selections_;
};

}  // namespace reprise
