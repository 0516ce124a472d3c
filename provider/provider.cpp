#include "provider/provider.h"

#include <fstream>
#include <nlohmann/json.hpp>
#include <span>

#include "provider/fused_node.h"
#include "provider/terminate.h"

namespace reprise::provider {
namespace {

Provider& self(OrtEp* base) { return *static_cast<Provider*>(base); }

}  // namespace

Provider::Provider(Settings settings, const OrtLogger* logger)
    : OrtEp{ORT_API_VERSION}, settings_(std::move(settings)), logger_(logger) {
  GetName = [](const OrtEp*) noexcept { return kName; };
  GetCapability = [](OrtEp* base, const OrtGraph* graph, OrtEpGraphSupportInfo* claims) noexcept {
    return guarded([&] { self(base).claim(Ort::ConstGraph{graph}, claims); });
  };
  Compile = [](OrtEp* base, const OrtGraph** graphs, const OrtNode** nodes, size_t count,
               OrtNodeComputeInfo** compiled, OrtNode**) noexcept {
    return guarded([&] {
      const std::optional<std::string>& unknown = self(base).unknown_node_;
      require(!unknown, "there is no node '" + unknown.value_or("") + "' to keep in float32");
      std::vector<std::unique_ptr<FusedNode>> fused;
      for (size_t index = 0; index < count; ++index) {
        fused.push_back(std::make_unique<FusedNode>(
            Ort::ConstGraph{graphs[index]}, Ort::ConstNode{nodes[index]}, self(base).settings_));
      }
      for (size_t index = 0; index < count; ++index) compiled[index] = fused[index].release();
    });
  };
  ReleaseNodeComputeInfos = [](OrtEp*, OrtNodeComputeInfo** compiled, size_t count) noexcept {
    for (OrtNodeComputeInfo* node : std::span(compiled, count))
      delete static_cast<FusedNode*>(node);
  };
  OnRunStart = [](OrtEp* base, const OrtRunOptions* options) noexcept {
    return guarded([&] {
      // A run ends with its outputs complete, so this is all that stream order needs.
      synchronize(self(base).settings_.device, self(base).settings_.user_stream);
      set_current_run(options);
      ++*self(base).runs_;
    });
  };
  OnRunEnd = [](OrtEp* base, const OrtRunOptions*, bool) noexcept {
    --*self(base).runs_;
    return guarded([] { set_current_run(nullptr); });
  };
  CreateAllocator = [](OrtEp* base, const OrtMemoryInfo* info, OrtAllocator** made) noexcept {
    return guarded(
        [&] { *made = new Allocator(Ort::ConstMemoryInfo{info}.GetDeviceId(), self(base).runs_); });
  };
}

void Provider::claim(Ort::ConstGraph graph, OrtEpGraphSupportInfo* claims) {
  // Subgraphs are offered first. They are taken with their If or Loop, or else left with it.
  if (graph.GetParentNode() != nullptr || graph.GetNodes().empty()) return;
  unknown_node_ = settings_.unknown_node(graph);
  Partition found;
  try {
    found = partition(graph);
  } catch (const Ort::Exception& error) {
    for (const Ort::ConstNode& node : graph.GetNodes()) found.left.push_back({node, error.what()});
  }
  report(found);
  const OrtNodeFusionOptions options{ORT_API_VERSION, /*drop_constant_initializers=*/true};
  for (const std::vector<const OrtNode*>& group : found.groups) {
    Ort::ThrowOnError(Ort::GetEpApi().EpGraphSupportInfo_AddNodesToFuse(claims, group.data(),
                                                                        group.size(), &options));
  }
}

void Provider::report(const Partition& partition) const {
  nlohmann::json groups = nlohmann::json::array(), left = nlohmann::json::array();
  for (const auto& group : partition.groups) groups.push_back(group.size());
  for (const auto& [node, reason] : partition.left)
    left.push_back(
        {{"node", node.GetName()}, {"operator", node.GetOperatorType()}, {"reason", reason}});
  const std::string text = nlohmann::json{{"device", rp_device_label(settings_.device)},
                                          {"groups", groups},
                                          {"left", left},
                                          {"draws_random_numbers", partition.draws_random_numbers}}
                               .dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  ORT_CXX_LOG_NOEXCEPT(logger_, ORT_LOGGING_LEVEL_INFO, text.c_str());
  if (settings_.report_path.empty() || (std::ofstream(settings_.report_path) << text << std::endl))
    return;
  ORT_CXX_LOG_NOEXCEPT(logger_, ORT_LOGGING_LEVEL_WARNING,
                       ("cannot write the report " + settings_.report_path).c_str());
}

}  // namespace reprise::provider
