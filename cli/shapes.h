// The --shapes flag, in trtexec's spelling.
#pragma once

#include "cli/input_files.h"

namespace reprise::cli {

Flag shapes_flag(std::vector<std::string>& lists);

/// Every input, in the model's order. Those not given have a shape but no data. The shape is that
/// in `lists`, or else the model's own, with named dimensions sized as in the other inputs.
std::vector<Tensor> shaped_inputs(const Model& model, const std::vector<std::string>& lists,
                                  const GivenInputs& given);

/// The shapes as --shapes would take them.
std::string shapes_text(const Model& model, const std::vector<Tensor>& inputs);

}  // namespace reprise::cli
