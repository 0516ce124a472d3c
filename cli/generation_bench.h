// `infer bench --generate`.
#pragma once

#include "cli/generator.h"
#include "cli/reports.h"
#include "cli/timing.h"

namespace reprise::cli {

class GenerationBench {
 public:
  Flags flags();
  /// Whether --generate was given. Fails if only flags that depend on it were.
  bool is_wanted() const;

  /// After a warm-up, repeats the generation for `duration`, and at least once.
  Json run(const std::string& path, Options& options,
           const std::vector<std::string>& encoder_inputs, Seconds duration) const;
  static void print_report(const Json& report);

 private:
  bool generate_ = false;
  bool stepwise_ = false;
  std::optional<uint64_t> prompt_length_, new_tokens_, batch_;
  SamplingFlags sampling_;
  /// The last of the flags that mean nothing without --generate.
  std::string dependent_flag_;
};

}  // namespace reprise::cli
