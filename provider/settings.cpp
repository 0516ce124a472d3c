#include "provider/settings.h"

#include <algorithm>
#include <charconv>
#include <sstream>

namespace reprise::provider {
namespace {

constexpr std::string_view kPrefix = "ep.repriseexecutionprovider.";

std::vector<std::string> list_in(const std::string& value) {
  std::vector<std::string> items;
  std::istringstream stream(value);
  for (std::string item; std::getline(stream, item, ';');) items.push_back(item);
  return items;
}

void* address_in(const std::string& value) {
  uintptr_t address = 0;
  const auto [end, error] = std::from_chars(value.data(), value.data() + value.size(), address);
  require(error == std::errc() && *end == 0,
          "user_compute_stream must be a stream's address in decimal, not '" + value + "'");
  return reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
}

}  // namespace

Settings::Settings(const OrtSessionOptions* session, rp_device* device,
                   const std::string& device_id)
    : device(device) {
  OrtKeyValuePairs* entries = nullptr;
  Ort::ThrowOnError(Ort::GetApi().GetSessionOptionsConfigEntries(session, &entries));
  for (const auto& [key, value] : Ort::KeyValuePairs(entries).GetKeyValuePairs()) {
    if (key.starts_with(kPrefix)) set(key.substr(kPrefix.size()), value, device_id);
  }
  shared_options();  // which checks the values
}

void Settings::set(const std::string& key, const std::string& value, const std::string& device_id) {
  const std::string label = rp_device_label(device);
  if (key == "device" || key == "device_id") {
    // ONNX Runtime has already chosen where the tensors go.
    require(value == (key == "device" ? label : device_id) ||
                (key == "device" && (value == "auto" || label.starts_with(value + ":"))),
            key + " is '" + value + "', but the session was given the device " + label +
                ", whose device_id is " + device_id);
  } else if (key == "user_compute_stream") {
    user_stream = address_in(value);
  } else if (key == "report") {
    report_path = value;
  } else if (key == "keep_float32") {
    float32_nodes_ = list_in(value);
  } else if (key == "manifest") {
    for (const std::string& path : list_in(value)) passed_on_.emplace_back(key, path);
  } else {
    require(key != "output" && key != "strict_shapes", key + " is not an option of the provider");
    // Python turns its booleans into these.
    passed_on_.emplace_back(key, value == "True" ? "true" : value == "False" ? "false" : value);
  }
}

Handle<rp_options> Settings::shared_options() const {
  Handle<rp_options> options = make<rp_options>(rp_options_create);
  check(rp_options_set(options.get(), "device", rp_device_label(device)));
  for (const auto& [key, value] : passed_on_)
    check(rp_options_set(options.get(), key.c_str(), value.c_str()));
  return options;
}

std::optional<std::string> Settings::unknown_node(Ort::ConstGraph graph) const {
  const std::vector<Ort::ConstNode> nodes = graph.GetNodes();
  for (const std::string& name : float32_nodes_) {
    if (std::ranges::none_of(nodes, [&](Ort::ConstNode node) { return node.GetName() == name; }))
      return name;
  }
  return std::nullopt;
}

Handle<rp_options> Settings::model_options(Ort::ConstGraph graph) const {
  Handle<rp_options> options = shared_options();
  for (const Ort::ConstNode& node : graph.GetNodes()) {
    if (const std::string name = node.GetName(); std::ranges::count(float32_nodes_, name) > 0)
      check(rp_options_set(options.get(), "keep_float32", name.c_str()));
  }
  return options;
}

}  // namespace reprise::provider
