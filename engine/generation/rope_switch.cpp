#include "engine/generation/rope_switch.h"

#include <algorithm>
#include <set>

#include "engine/generation/decoder_runner.h"
#include "loaders/onnx/lower.h"
#include "ops/ir/builder.h"

namespace reprise {
namespace {

/// The results of the comparisons that bear on the values of the first layer's KV cache. No mask
/// does.
std::vector<Port> comparisons_before_cache(const OnnxModel& file, const DecoderPorts& ports) {
  constexpr size_t kCachesInLayer = 2;
  std::set<std::string> wanted;
  for (const CachePorts& cache : ports.caches) {
    if (cache.present && cache.length_axis && wanted.size() < kCachesInLayer)
      wanted.insert(file.outputs[*cache.present].name);
  }
  std::vector<Port> found;
  for (auto node = file.nodes.rbegin(); node != file.nodes.rend(); ++node) {
    const auto is_wanted = [&](const std::string& name) {
      return !name.empty() && wanted.contains(name);
    };
    if (node->op_type == "Shape" || std::ranges::none_of(node->outputs, is_wanted)) continue;
    if (node->op_type.starts_with("Greater") || node->op_type.starts_with("Less"))
      found.push_back({node->outputs[0]});
    wanted.insert(node->inputs.begin(), node->inputs.end());
    wanted.insert(node->captures.begin(), node->captures.end());
  }
  return found;
}

/// What those comparisons that have a single result give for a prompt of this length.
Dims outcomes(const OnnxModel& comparisons, const DecoderPorts& ports, int64_t length) {
  ConstantPool constants;
  Graph graph(constants);
  Builder b(graph);
  const std::vector<int32_t> prompt(length);
  std::vector<Value*> inputs;
  for (const auto& [port, tensor] : host_inputs(comparisons, ports, prompt, 0, nullptr, {}))
    inputs.push_back(b.constant(tensor));
  Stages stages(b, {}, nullptr);
  Evaluator evaluator(graph, nullptr, stages);
  Dims results;
  for (Value* result : lower_with_inputs(comparisons, b, inputs)) {
    if (product(result->shape) == 1) results.push_back(evaluator.tensor(result).integer_at(0));
  }
  return results;
}

}  // namespace

int64_t find_rope_switch(const OnnxModel& file, const DecoderPorts& ports, int64_t max_length) {
  // Files treat a single token apart for other reasons.
  int64_t before = 2;
  std::vector<Port> outputs = comparisons_before_cache(file, ports);
  if (outputs.empty() || ports.needs_encoder() || max_length <= before) return 0;
  OnnxModel comparisons = file;
  comparisons.outputs = std::move(outputs);
  order_nodes(comparisons);

  const Dims at_first = outcomes(comparisons, ports, before);
  const auto has_switched = [&](int64_t length) {
    try {
      return outcomes(comparisons, ports, length) != at_first;
    } catch (const Error& error) {
      // The file may simply end before the slots do.
      if (error.status() != Status::kBadRequest) throw;
      return true;
    }
  };
  int64_t after = max_length;
  if (at_first.empty() || !has_switched(after)) return 0;
  while (after - before > 1) {
    const int64_t middle = before + (after - before) / 2;
    (has_switched(middle) ? after : before) = middle;
  }
  return before;
}

}  // namespace reprise
