#include "engine/options.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>
#include <cstdlib>
#include <map>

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

/// 0 if it is no unit.
double bytes_in(std::string unit) {
  std::erase(unit, ' ');
  std::ranges::transform(unit, unit.begin(), [](unsigned char c) { return std::tolower(c); });
  if (unit.empty() || unit == "b") return 1;
  const size_t place = std::string_view("kmgt").find(unit[0]);
  const std::string rest = unit.substr(1);
  if (place == std::string_view::npos || !(rest.empty() || rest == "ib" || rest == "b")) return 0;
  return std::pow(rest == "b" ? 1000 : 1024, place + 1);
}

/// From a number such as 4096, 512M, 1.5GiB or 2 GB. K, M and G alone are powers of 1024.
uint64_t parse_memory_limit(const std::string& written) {
  double number = 0;
  const char* const end = written.data() + written.size();
  const auto [unit, error] = std::from_chars(written.data(), end, number);
  const double factor = bytes_in({unit, end});
  const double bytes = number * factor;
  require(error == std::errc() && factor > 0 && (bytes == 0 || (bytes >= 1 && bytes < 0x1p63)),
          kInvalid,
          "memory_limit must be a number of bytes, such as 500MB or 2GiB, or 0 for none, not '{}'",
          written);
  return std::llround(bytes);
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

std::optional<ArchSpec> parse_architecture(std::string_view name) {
  int number = 0;
  if (!name.starts_with("sm_") ||
      std::from_chars(name.data() + 3, name.data() + name.size(), number).ptr !=
          name.data() + name.size())
    return std::nullopt;
  const ArchSpec spec = arch_spec(number);
  return spec.is_supported() ? std::optional(spec) : std::nullopt;
}

ArchSpec Options::usable_part(const ArchSpec& card) const {
  const ArchSpec spec = plan_for ? card.within(*plan_for) : card;
  return portable ? spec.portable() : spec;
}

void Options::set(std::string_view key, const std::string& value) {
  const std::map<std::string_view, bool*> flags{{"strict_shapes", &strict_shapes},
                                                {"fuse", &fuse},
                                                {"deterministic", &deterministic},
                                                {"skip_padding", &skip_padding},
                                                {"portable", &portable},
                                                {"self_check", &self_check},
                                                {"share_prefixes", &share_prefixes},
                                                {"speculate", &speculate},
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
    precision =
        static_cast<Precision>(pick(key, value, {"fp32", "tf32", "fp16", "bf16", "ieee", "fp8"}));
  } else if (key == "plan_for") {
    const std::optional<ArchSpec> spec = parse_architecture(value);
    require(spec.has_value(), kInvalid, "plan_for must be sm_{} or later, such as sm_120, not '{}'",
            kOldestArchitecture, value);
    plan_for = spec;
  } else if (key == "keep_float32") {
    keep_float32.push_back(value);
  } else if (key == "output") {
    outputs.push_back(value);
  } else if (key == "manifest") {
    manifests.push_back(value);
  } else if (key == "max_sequences") {
    max_sequences = count_from(key, value, 1 << 15);
  } else if (key == "max_length") {
    max_length = count_from(key, value, 1 << 30);
  } else if (key == "default_max_new_tokens") {
    default_max_new_tokens = count_from(key, value, 1 << 30);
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
