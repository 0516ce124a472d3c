#include "cli/common_flags.h"

#include "cli/console.h"

namespace reprise::cli {

Flags common_flags(Options& options) {
  const auto setting = [&](const char* name, const char* value_name, const char* key,
                           const char* help) {
    return Flag{name, value_name, help,
                [=, &options](const std::string& value) { options.set(key, value); }};
  };
  const auto fixed = [&](const char* name, const char* key, const char* value, const char* help) {
    return Flag{name, "", help, [=, &options](const std::string&) { options.set(key, value); }};
  };
  Flag keep_float32 = setting("--keep-float32", "NODE", "keep_float32",
                              "A node that --precision leaves alone; may be repeated");
  keep_float32.repeats = true;
  Flag manifest =
      setting("--manifest", "FILE", "manifest", "A manifest of external kernels; may be repeated");
  manifest.repeats = true;
  return {
      setting("--device", "auto|cpu|cuda[:N]", "device", "Default: auto, a GPU if there is one"),
      setting("--cache-dir", "DIR", "cache_dir", "Where compiled kernels are kept; '' for nowhere"),
      setting("--memory-limit", "BYTES", "memory_limit",
              "The most device memory to use, such as 500MB or 2GiB. Default: no limit"),
      {"--threads", "N", "CPU threads. Default: 0, one for each core",
       [](const std::string& word) { check(rp_set_thread_count(parse_count(word, 0))); }},
      setting(
          "--precision", "fp32|ieee|tf32|fp16|bf16|fp8", "precision",
          "How a float32 model's GEMMs are computed; fp8 also takes 16-bit ones. Default: fp32"),
      keep_float32,
      fixed("--skip-padding", "skip_padding", "true",
            "Give zeros for padded tokens' outputs, and leave out their work"),
      fixed("--deterministic", "deterministic", "true",
            "Equal requests give equal bits; a new shape waits for its best kernels"),
      fixed("--no-fuse", "fuse", "false", "Run one kernel for each primitive"),
      fixed("--portable", "portable", "true", "On a Hopper card, use the path for earlier ones"),
      setting("--plan-for", "sm_N", "plan_for",
              "Use only what that card has too, such as sm_120. Default: all that this one has"),
      setting("--backends", "NAME,...", "backends", "Backends or kernels to prefer"),
      manifest,
      setting("--timeout-ms", "N", "timeout_ms", "Stop a request that runs for longer than this"),
      {"--verbose", "", "Show the library's debug messages",
       [](const std::string&) { show_library_log(RP_LOG_DEBUG); }},
  };
}

}  // namespace reprise::cli
