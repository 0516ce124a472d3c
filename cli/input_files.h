// The --input flag: from files as people save them to the model's inputs.
#pragma once

#include <optional>

#include "cli/flags.h"
#include "cli/library.h"

namespace reprise::cli {

/// An entry for each of the model's inputs, in order.
using GivenInputs = std::vector<std::optional<Tensor>>;

Flags input_flags(std::vector<std::string>& arguments);

/// Reads each `[NAME=]FILE`, and converts its tensors to the dtypes that the model takes. The name
/// may be left out if the model has one input, not counting `dispensable`.
NamedData read_named_inputs(const Model& model, const std::vector<std::string>& arguments,
                            std::string_view dispensable = {});
/// For commands that take only the tensors that the model lists as inputs.
GivenInputs read_inputs(const Model& model, const std::vector<std::string>& arguments,
                        std::string_view dispensable = {});

/// Fails with `problem` and a list of the model's inputs.
[[noreturn]] void fail_listing_inputs(const Model& model, const std::string& problem);

}  // namespace reprise::cli
