// What the engine tells about a model, as JSON. docs/c-api.md lists the fields.
#pragma once

#include "engine/runner/runner.h"

namespace reprise {

std::string inspect_report(const OnnxModel& file);
/// `target` is empty for the model's device, or "cpu", or an architecture such as "sm_90".
std::string plan_report(Model& model, std::span<const InputView> inputs, const std::string& target,
                        bool compile);
std::string profile_report(Runner& runner, std::span<const InputView> inputs);
/// Tunes for these inputs, stores the winners, and leaves the runner using them.
std::string tune_report(Runner& runner, std::span<const InputView> inputs, size_t most_candidates);
/// `bound` is on each output's relative L2 error. Without one, it follows from the narrowest float
/// that the model computes in.
std::string verification_report(Model& model, std::span<const InputView> inputs,
                                std::optional<double> bound);

}  // namespace reprise
