// Where a file says that its external data is. No weights are read, and the data need not be there.
#pragma once

#include <set>
#include <string>
#include <string_view>

namespace reprise {

/// Of a ModelProto, relative to its folder. Damage is left for the parser to report.
std::set<std::string> external_files_of_model(std::string_view bytes);
/// Likewise, of a TensorProto.
std::set<std::string> external_files_of_tensor(std::string_view bytes);

}  // namespace reprise
