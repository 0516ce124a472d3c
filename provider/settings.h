// The provider options. docs/onnxruntime.md describes them.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "provider/boundary.h"

namespace reprise::provider {

struct Settings {
  /// Fails on an unknown option or a wrong value. `device_id` is what ONNX Runtime lists it by.
  Settings(const OrtSessionOptions* session, rp_device* device, const std::string& device_id);

  /// The first name in keep_float32 that no node of the whole graph has.
  std::optional<std::string> unknown_node(Ort::ConstGraph graph) const;
  /// For the model that is made of `graph`.
  Handle<rp_options> model_options(Ort::ConstGraph graph) const;

  rp_device* device;
  void* user_stream = nullptr;
  std::string report_path;

 private:
  void set(const std::string& key, const std::string& value, const std::string& device_id);
  Handle<rp_options> shared_options() const;

  std::vector<std::pair<std::string, std::string>> passed_on_;
  std::vector<std::string> float32_nodes_;
};

}  // namespace reprise::provider
