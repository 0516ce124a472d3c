#include "loaders/kernel_manifest.h"

#include <algorithm>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <set>

#include "loaders/cubin_file.h"
#include "ops/external/convention.h"
#include "runtime/files/files.h"
#include "runtime/files/sealed_file.h"
#include "runtime/support/error.h"

namespace reprise {
namespace {

using Json = nlohmann::json;
using Names = std::vector<std::string>;
constexpr Status kInvalid = Status::kInvalidArgument;
constexpr int64_t kVersion = 1;

template <class Map>
Names keys_of(const Map& map) {
  Names keys;
  for (const auto& entry : map) keys.push_back(entry.first);
  return keys;
}

/// A JSON object. A key that nothing asks for is an error: a misspelt bound must not go unheeded.
class Fields {
 public:
  explicit Fields(const Json& object) : object_(object) {
    require(object.is_object(), kInvalid, "expected an object, but found {}", object.type_name());
  }

  bool has(const std::string& key) {
    known_.insert(key);
    return object_.contains(key);
  }
  const Json& get(const std::string& key, Json::value_t type) {
    const Json& value = any(key);
    require(value.type() == type, kInvalid, "'{}' must be of type {}, not {}", key,
            Json(type).type_name(), value.type_name());
    return value;
  }
  const Json& list(const std::string& key) { return get(key, Json::value_t::array); }
  std::string word(const std::string& key) { return get(key, Json::value_t::string); }
  std::string choice(const std::string& key, const Names& choices) {
    std::string value = word(key);
    require(std::ranges::count(choices, value) > 0, kInvalid, "'{}' must be one of {}, not '{}'",
            key, choices, value);
    return value;
  }
  int64_t integer(const std::string& key, int64_t least, int64_t most = INT32_MAX) {
    const Json& value = any(key);
    require(value.is_number_integer() && value.get<double>() >= static_cast<double>(least) &&
                value.get<double>() <= static_cast<double>(most),
            kInvalid, "'{}' must be an integer from {} to {}", key, least, most);
    return value;
  }
  void finish() const {
    for (const auto& item : object_.items())
      require(known_.contains(item.key()), kInvalid, "'{}' is not one of {}", item.key(), known_);
  }

 private:
  const Json& any(const std::string& key) {
    require(has(key), kInvalid, "'{}' is missing", key);
    return object_[key];
  }

  const Json& object_;
  std::set<std::string> known_;
};

CubinKernel::Parameter read_parameter(const Json& json, const Convention& convention) {
  using Kind = CubinKernel::Parameter::Type;
  const std::map<std::string, Kind> types{{"pointer", Kind::kPointer},
                                          {"int32", Kind::kInt32},
                                          {"int64", Kind::kInt64},
                                          {"float32", Kind::kFloat32}};
  Fields fields(json);
  const Kind type = types.at(fields.choice("type", keys_of(types)));
  CubinKernel::Parameter parameter{type, fields.choice("value", convention.values_for(type))};
  fields.finish();
  return parameter;
}

std::vector<std::vector<CubinKernel::GridFactor>> read_grid(const Json& axes,
                                                            const Convention& convention) {
  require(!axes.empty() && axes.size() <= 3, kInvalid, "it needs 1 to 3 axes");
  std::vector<std::vector<CubinKernel::GridFactor>> grid;
  for (const Json& axis : axes) {
    require(axis.is_array(), kInvalid, "each axis must be a list of factors");
    grid.emplace_back();
    for (const Json& factor : axis) {
      Fields fields(factor);
      grid.back().push_back(
          {fields.choice("size", keys_of(convention.integers)), fields.integer("per_block", 1)});
      fields.finish();
    }
  }
  return grid;
}

std::map<std::string, CubinKernel::Bounds> read_bounds(const Json& json,
                                                       const Convention& convention) {
  std::map<std::string, CubinKernel::Bounds> all;
  Fields sizes(json);
  for (const std::string& name : keys_of(convention.integers)) {
    if (!sizes.has(name)) continue;
    with_context(name, [&] {
      Fields fields(json[name]);
      CubinKernel::Bounds& bounds = all[name];
      if (fields.has("at_least")) bounds.at_least = fields.integer("at_least", 0);
      if (fields.has("at_most"))
        bounds.at_most = fields.integer("at_most", std::max<int64_t>(bounds.at_least, 0));
      if (fields.has("multiple_of")) bounds.multiple_of = fields.integer("multiple_of", 1);
      fields.finish();
    });
  }
  sizes.finish();
  return all;
}

void read_call(Fields& fields, CubinKernel& kernel) {
  const Convention& convention = conventions().at(kernel.primitive);
  for (const Json& parameter : fields.list("parameters")) {
    kernel.parameters.push_back(with_context(text("parameter {}", kernel.parameters.size()), [&] {
      return read_parameter(parameter, convention);
    }));
  }
  for (const std::string& name : convention.essentials())
    require(kernel.takes(name), kInvalid, "no parameter takes '{}'", name);
  const Json& grid = fields.list("grid");
  kernel.grid = with_context("grid", [&] { return read_grid(grid, convention); });
  const Json& bounds = fields.get("requires", Json::value_t::object);
  kernel.bounds = with_context("requires", [&] { return read_bounds(bounds, convention); });
}

CubinKernel read_kernel(const Json& json, const std::filesystem::path& folder) {
  constexpr int64_t kMostThreads = 1024;
  constexpr size_t kHashDigits = 8;
  Fields fields(json);
  CubinKernel kernel{};
  const std::string name = fields.word("name");
  require(!name.empty() &&
              std::ranges::all_of(name, [](char c) { return c > ' ' && c != ',' && c != '@'; }),
          kInvalid, "a name must be ASCII without spaces, commas or @, not '{}'", name);
  kernel.primitive = fields.choice("primitive", keys_of(conventions()));
  kernel.dtype = fields.choice("dtype", {"float16", "bfloat16"}) == "float16" ? DType::kFloat16
                                                                              : DType::kBFloat16;
  kernel.architecture = static_cast<int>(fields.integer("architecture", 80));
  kernel.path = folder / fields.word("cubin");
  kernel.entry = fields.word("entry");
  kernel.threads = fields.integer("threads", 1, kMostThreads);
  kernel.shared_bytes = fields.integer("shared_bytes", 0);
  kernel.waits = fields.has("waits") && fields.get("waits", Json::value_t::boolean).get<bool>();
  read_call(fields, kernel);
  fields.finish();
  kernel.image = read_cubin(kernel.path, kernel.entry);
  kernel.name = name + "@" + content_hash(json.dump() + kernel.image).substr(0, kHashDigits);
  return kernel;
}

std::vector<CubinKernel> read_kernels(const Json& json, const std::filesystem::path& folder) {
  Fields fields(json);
  fields.choice("format", {"reprise-kernels"});
  const int64_t version = fields.integer("version", 0);
  require(version == kVersion, Status::kUnsupported,
          "it has version {}, but this build reads version {}", version, kVersion);
  const std::string backend = fields.choice("backend", {"triton", "cute", "external"});
  if (fields.has("producer")) fields.word("producer");
  const Json& entries = fields.list("kernels");
  fields.finish();
  std::vector<CubinKernel> kernels;
  for (const Json& entry : entries) {
    kernels.push_back(with_context(text("kernel {}", kernels.size()),
                                   [&] { return read_kernel(entry, folder); }));
    kernels.back().backend = backend;
  }
  return kernels;
}

}  // namespace

std::vector<CubinKernel> read_kernel_manifest(const std::string& path) {
  const MappedFile file = map_file(path);
  return with_context(text("the manifest {}", path), [&] {
    try {
      return read_kernels(Json::parse(file.view()), std::filesystem::path(path).parent_path());
    } catch (const Json::exception& error) {
      fail(kInvalid, "it is not valid JSON: {}", error.what());
    }
  });
}

}  // namespace reprise
