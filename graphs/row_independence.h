// Whether requests may be stacked along their first axis and run as one.
#pragma once

#include "ops/ir/graph.h"

namespace reprise {

/// Why a row of an output might depend on more than the same row of each input.
struct RowMixing {
  std::string reason;
  std::vector<int> nodes;  // of the file
};

/// Nothing if no row of an output can depend on another row, on its own place among the rows, or on
/// how many there are. `rows` is the first dimension of each of the `input_count` inputs, and must
/// be the graph's only symbol. Whatever this cannot prove counts as mixing.
std::optional<RowMixing> find_row_mixing(const Graph& graph, const Size& rows, int input_count);

}  // namespace reprise
