// The folders and files of ONNX's test layout.
#pragma once

#include <filesystem>

#include "cli/library.h"

namespace reprise::cli {

/// The entries named PREFIX, a number and SUFFIX, in the order of their numbers.
std::vector<std::string> numbered_entries(const std::filesystem::path& folder,
                                          std::string_view prefix, std::string_view suffix);

/// Names and values, in the model's order.
using Side = std::vector<std::pair<std::string, Datum>>;

/// Reads a data set's files for `side`, which is "input" or "output". A file goes to the one of
/// `values` or `overridable` that it names. The others go to the rest of `values`, in order.
Side read_side(const std::filesystem::path& data_set, const std::string& side,
               const std::vector<Declared>& values, const std::vector<Declared>& overridable = {});

}  // namespace reprise::cli
