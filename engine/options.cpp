#include "engine/options.h"

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <map>

#include "engine/memory_limit.h"
#include "runtime/support/error.h"

namespace reprise {
namespace {

constexpr Status kInvalid = Status::kInvalidArgument;

size_t pick(std::string_view key, const std::string& value,
            const std::vector<std::string>& choices) {
  const size_t index = std::ranges::find(choices, value) - choices.begin();
  require(index < choices.size(), kInvalid, "{} must be one of {}, not '{}'", key, join(choices),
          value);
  return index;
}

int count_from(std::string_view key, const std::string& value, int most) {
  int count = 0;
  const auto [end, error] = std::from_chars(value.c_str(), value.c_str() + value.size(), count);
  require(error == std::errc() && *end == 0 && count >= 1 && count <= most, kInvalid,
          "{} must be a whole number from 1 to {}, not '{}'", key, most, value);
  return count;
}

uint64_t seed_from(const std::string& value) {
  uint64_t seed = 0;
  const auto [end, error] = std::from_chars(value.c_str(), value.c_str() + value.size(), seed);
  require(error == std::errc() && *end == 0, kInvalid, "seed must be a whole number, not '{}'",
          value);
  return seed;
}

void set_device(Options& options, const std::string& value) {
  options.ordinal = 0;
  if (value.starts_with("cuda:")) {
    const auto [end, error] =
        std::from_chars(value.c_str() + 5, value.c_str() + value.size(), options.ordinal);
    require(error == std::errc() && *end == 0 && options.ordinal >= 0, kInvalid,
            "the device '{}' has no valid number", value);
    options.device = Options::DeviceKind::kCuda;
  } else {
    options.device =
        static_cast<Options::DeviceKind>(pick("device", value, {"auto", "cpu", "cuda", "cuda:N"}));
  }
}

void set_backends(Options& options, const std::string& value) {
  const std::vector<std::string> names = split(value, ',');
  for (const std::string& name : names)
    pick("a backend", name.substr(0, name.find('/')),
         {"reprise", "cublaslt", "cudnn", "cutlass", "triton", "cute", "external"});
  options.backends = names;
}

}  // namespace

void Options::set(std::string_view key, const std::string& value) {
  const std::map<std::string_view, bool*> flags{{"strict_shapes", &strict_shapes},
                                                {"fuse", &fuse},
                                                {"portable", &portable},
                                                {"self_check", &self_check},
                                                {"stepwise", &stepwise}};
  if (const auto flag = flags.find(key); flag != flags.end()) {
    *flag->second = pick(key, value, {"false", "true"}) == 1;
  } else if (key == "device") {
    set_device(*this, value);
  } else if (key == "cache_dir") {
    cache_dir = value;
  } else if (key == "memory_limit") {
    memory_limit = parse_memory_limit(value);
  } else if (key == "precision") {
    precision = static_cast<Precision>(pick(key, value, {"fp32", "tf32", "fp16", "bf16"}));
  } else if (key == "keep_float32") {
    keep_float32.push_back(value);
  } else if (key == "output") {
    outputs.push_back(value);
  } else if (key == "manifest") {
    manifests.push_back(value);
  } else if (key == "max_sequences") {
    max_sequences = count_from(key, value, 1024);
  } else if (key == "max_length") {
    max_length = count_from(key, value, 1 << 30);
  } else if (key == "timeout_ms") {
    timeout_ms = value == "0" ? 0 : count_from(key, value, INT32_MAX);
  } else if (key == "seed") {
    seed = seed_from(value);
  } else if (key == "backends") {
    set_backends(*this, value);
  } else {
    fail(kInvalid, "there is no option '{}'", key);
  }
}

std::string Options::default_cache_dir() {
  for (const auto& [variable, below] :
       {std::pair("REPRISE_CACHE_DIR", ""), std::pair("XDG_CACHE_HOME", "/reprise"),
        std::pair("HOME", "/.cache/reprise")}) {
    const char* root = std::getenv(variable);  // NOLINT(concurrency-mt-unsafe)
    if (root != nullptr && *root != 0) return std::string(root) + below;
  }
  return "";
}

}  // namespace reprise
