// Checks a model's fast path against its unfused list on the CPU in float32.
#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "engine/tools/reports.h"
#include "loaders/onnx/variations.h"
#include "ops/ir/lowering_log.h"
#include "runtime/support/log.h"
#include "runtime/tensors/comparison.h"

namespace reprise {
namespace {

using Json = nlohmann::ordered_json;

/// An output, or an item of one, which is then named as in "frames[2]".
struct NamedResult {
  std::string name;
  Tensor tensor;
};
using Results = std::vector<NamedResult>;

/// A result beside the reference's.
struct Compared {
  std::string name;
  DType dtype;
  Dims shape;
  Comparison comparison;

  bool differs() const { return !comparison.difference.empty(); }
  Json json() const {
    return {{"name", name},
            {"dtype", to_string(dtype)},
            {"shape", shape},
            {"relative_l2", comparison.relative_l2},
            {"largest_error", comparison.largest_error},
            {"difference", differs() ? Json(comparison.difference) : Json()}};
  }
};

/// A copy of a request. The caller's names and strings must outlive it.
class HostRequest {
 public:
  HostRequest(const Model& model, std::span<const InputView> given)
      : given_(given.begin(), given.end()) {
    Request request;
    request.assign(model.file(), given);
    require(request.has_all_data(), Status::kBadRequest, "the inputs {} need data",
            request.describe());
    for (const InputView& input : given) {
      const bool is_tensor = input.kind == Form::Kind::kTensor;
      tensors_.push_back(is_tensor ? input.copy_to_host(model.device()) : Tensor());
    }
  }

  /// With float32 in place of 16-bit floats.
  HostRequest in_float32() const {
    HostRequest wide = *this;
    for (Tensor& tensor : wide.tensors_) tensor = reprise::in_float32(tensor);
    return wide;
  }

  std::vector<InputView> views() const {
    std::vector<InputView> views = given_;
    for (size_t index = 0; index < views.size(); ++index) {
      const Tensor& tensor = tensors_[index];
      if (views[index].kind == Form::Kind::kTensor)
        views[index] = {views[index].name, tensor.dtype(), false, tensor.shape(), tensor.data()};
    }
    return views;
  }

 private:
  std::vector<InputView> given_;
  std::vector<Tensor> tensors_;  // one for each view, empty where that is a container's
};

Tensor copy_of(DType dtype, const Dims& shape, const void* data) {
  if (dtype != DType::kString)
    return InputView{nullptr, dtype, false, shape, data}.copy_to_host(Device::cpu());
  const std::span strings(static_cast<const char* const*>(data), element_count(shape));
  return Tensor::from_strings(shape, {strings.begin(), strings.end()});
}

/// Loads `file` for one request, which runs on the kernels that a prepared shape gets.
Results run_once(const OnnxModel& file, Options options, const HostRequest& request) {
  // The file may have been cut short.
  std::erase_if(options.keep_float32, [&](const std::string& name) {
    return std::ranges::count(file.nodes, name, &Node::name) == 0;
  });
  Runner runner(std::make_shared<Model>([&] { return file; }, std::move(options)));
  const std::vector<InputView> views = request.views();
  std::vector<OutputView> outputs(file.outputs.size(), {false, nullptr, 0});
  runner.prepare(views);
  const Executable& executable = runner.submit(views, outputs, nullptr, true);
  runner.wait();
  outputs.insert(outputs.end(), runner.output_items().begin(), runner.output_items().end());

  Results results;
  for (size_t port = 0; const Form& form : executable.variant->forms.outputs) {
    const std::string& name = file.outputs[port++].name;
    for (int item = 0; item < form.count; ++item) {
      const int index = form.first + item;
      results.push_back({form.kind == Form::Kind::kTensor ? name : text("{}[{}]", name, item),
                         copy_of(executable.output_dtype(index), executable.output_shapes[index],
                                 outputs[index].data)});
    }
  }
  return results;
}

/// How many of the node's first inputs the option `precision` rounds.
size_t rounded_operands(const Node& node) {
  static const std::map<std::string_view, size_t> counts{{"Attention", 3},     {"Conv", 2},
                                                         {"ConvTranspose", 2}, {"Einsum", 2},
                                                         {"Gemm", 2},          {"MatMul", 2}};
  const auto found = counts.find(node.op_type);
  return found == counts.end() ? 0 : std::min(found->second, node.inputs.size());
}

Json about_node(const Node& node, const Json& finding) {
  Json json{{"node", node.name}, {"operator", node.operator_name()}};
  json.update(finding);
  return json;
}

class Verifier {
 public:
  Verifier(Model& model, std::span<const InputView> inputs)
      : file_(model.file()),
        wide_file_(in_float32(file_)),
        fast_(model.options()),
        inputs_(model, inputs),
        wide_inputs_(inputs_.in_float32()) {
    fast_.seed = fast_.seed.value_or(0);  // so that both sides draw the same numbers
    fast_.strict_shapes = false;
    fast_.outputs.clear();
    fast_.device = model.device().is_cpu() ? Options::DeviceKind::kCpu : Options::DeviceKind::kCuda;
    reference_ = fast_;
    reference_.device = Options::DeviceKind::kCpu;
    reference_.precision = Precision::kIeee;
    reference_.fuse = false;
    reference_.pool = nullptr;
    reference_.timeout_ms = 0;
    reference_.memory_limit = Options().memory_limit;
  }

  Json report(const Device& device, std::optional<double> bound) {
    log(LogLevel::kProgress, "running the fast path");
    const Results got = run_once(file_, logged_to(log_), inputs_);
    const double most_error = bound.value_or(usual_bound());
    tolerance_.relative_l2 = most_error;

    log(LogLevel::kProgress, "running the reference");
    const std::vector<std::string> watched = float16_values();
    const Results wanted = run_once(with_peaks(wide_file_, watched), reference_, wide_inputs_);
    const std::vector<Compared> outputs = compared(got, std::span(wanted).subspan(watched.size()));
    const auto wrong = std::ranges::find_if(outputs, &Compared::differs);
    Json report{{"device", device.label},
                {"bound", most_error},
                {"agrees", wrong == outputs.end()},
                {"outputs", Json::array()},
                {"divergence", wrong == outputs.end() ? Json() : bisect(*wrong)},
                {"overflows", overflows(watched, wanted)}};
    for (const Compared& output : outputs) report["outputs"].push_back(output.json());
    return report;
  }

 private:
  Options logged_to(LoweringLog& record) const {
    Options options = fast_;
    options.lowering_log = &record;
    return options;
  }

  double usual_bound() const {
    const auto computes_in = [&](DType dtype) {
      return std::ranges::any_of(log_.tensors, [&](const auto& t) { return t.second == dtype; });
    };
    if (fast_.precision == Precision::kFloat8) return 1e-1;
    if (fast_.precision == Precision::kBFloat16 || computes_in(DType::kBFloat16)) return 3e-2;
    const bool rounds =
        fast_.precision == Precision::kTensorFloat32 || fast_.precision == Precision::kFloat16;
    return rounds || computes_in(DType::kFloat16) ? 5e-3 : 1e-4;
  }

  // Sequences may differ in length, so results are matched by name.
  std::vector<Compared> compared(const Results& got, std::span<const NamedResult> wanted) const {
    std::vector<Compared> outputs;
    for (const auto& [name, tensor] : got) {
      const auto match = std::ranges::find(wanted, name, &NamedResult::name);
      outputs.push_back({name, tensor.dtype(), tensor.shape(),
                         match == wanted.end()
                             ? Comparison{"the reference has no such item"}
                             : compare(in_float32(tensor), match->tensor, tolerance_)});
    }
    for (const auto& [name, tensor] : wanted) {
      if (std::ranges::count(got, name, &NamedResult::name) == 0)
        outputs.push_back({name, tensor.dtype(), tensor.shape(), {"only the reference has it"}});
    }
    return outputs;
  }

  /// The nodes' results that are float16 in the file, and all that `precision` rounds to it.
  std::vector<std::string> float16_values() const {
    std::set<std::string> rounded;
    for (const Node& node : file_.nodes) {
      if ((fast_.precision != Precision::kFloat16 && fast_.precision != Precision::kFloat8) ||
          std::ranges::count(fast_.keep_float32, node.name) > 0)
        continue;
      std::ranges::copy(std::span(node.inputs).first(rounded_operands(node)),
                        std::inserter(rounded, rounded.end()));
    }
    const auto is_of = [&](DType dtype, const std::string& name) {
      const auto found = log_.tensors.find(name);
      return found != log_.tensors.end() && found->second == dtype;
    };
    std::vector<std::string> values;
    for (const Node& node : file_.nodes) {
      for (const std::string& name : node.outputs) {
        if (is_of(DType::kFloat16, name)) values.push_back(name);
      }
    }
    std::ranges::copy_if(rounded, std::back_inserter(values),
                         std::bind_front(is_of, DType::kFloat32));
    return values;
  }

  /// The values that have to fit in float16 and do not, though their node's inputs do.
  Json overflows(const std::vector<std::string>& watched, const Results& peaks) const {
    std::map<std::string, double> too_large;
    for (size_t index = 0; index < watched.size(); ++index) {
      const double peak = peaks[index].tensor.double_at(0);
      if (rounded(peak, DType::kFloat16) == HUGE_VAL) too_large[watched[index]] = peak;
    }
    const auto is_too_large = [&](const std::string& name) { return too_large.contains(name); };
    Json found = Json::array();
    const auto add = [&](const Node& node, const std::string& value) {
      found.push_back(about_node(node, {{"value", value}, {"magnitude", too_large[value]}}));
    };
    std::set<std::string> seen;
    for (const Node& node : file_.nodes) {
      // A weight or a model's input has no node of its own, so it goes under one that rounds it.
      for (const std::string& name : std::span(node.inputs).first(rounded_operands(node))) {
        if (is_too_large(name) && seen.insert(name).second) add(node, name);
      }
      seen.insert(node.outputs.begin(), node.outputs.end());
      const auto value = std::ranges::find_if(node.outputs, is_too_large);
      if (value != node.outputs.end() && std::ranges::none_of(node.inputs, is_too_large))
        add(node, *value);
    }
    return found;
  }

  OnnxModel cut(const OnnxModel& file, size_t count) const {
    std::set<std::string> tensors;
    for (const auto& [name, dtype] : log_.tensors) tensors.insert(name);
    return first_nodes(file, count, tensors);
  }

  /// The results that the rest would read, when only the first `count` nodes run.
  std::vector<Compared> results_after(size_t count, const Options& options) const {
    if (count == file_.nodes.size())  // whose outputs may be sequences too
      return compared(run_once(file_, options, inputs_),
                      run_once(wide_file_, reference_, wide_inputs_));
    const OnnxModel start = cut(file_, count);
    if (start.outputs.empty()) return {};
    return compared(run_once(start, options, inputs_),
                    run_once(cut(wide_file_, count), reference_, wide_inputs_));
  }

  // Finds the node before which the model, if it is cut off there, still agrees with the reference.
  // Making every value an output would undo the fusion that is in question. So the model is cut
  // short instead, which leaves all that lies before the cut fused.
  Json bisect(Compared wrong) const {
    size_t agree = 0;
    size_t differ = file_.nodes.size();
    if (differ == 0) return nullptr;
    LoweringLog record = log_;
    while (differ - agree > 1) {
      log(LogLevel::kProgress, "searching {} nodes for the difference", differ - agree);
      const size_t middle = (agree + differ) / 2;
      LoweringLog attempt;
      const std::vector<Compared> results = results_after(middle, logged_to(attempt));
      const auto difference =
          std::ranges::find_if(results.rbegin(), results.rend(), &Compared::differs);
      if (difference != results.rend()) {
        differ = middle;
        wrong = *difference;
        record = std::move(attempt);
      } else {
        agree = middle;
      }
    }
    Options unfused = fast_;
    unfused.fuse = false;
    const auto node = static_cast<int>(agree);
    const std::vector<Compared> results = results_after(differ, unfused);
    const auto same = std::ranges::find(results, wrong.name, &Compared::name);
    return about_node(file_.nodes[node],
                      {{"value", wrong.json()},
                       {"rewrites", record.rewrites[node]},
                       {"unfused", (same != results.end() ? *same : wrong).json()}});
  }

  const OnnxModel& file_;
  OnnxModel wide_file_;
  Options fast_, reference_;
  HostRequest inputs_, wide_inputs_;
  LoweringLog log_;
  Tolerance tolerance_;
};

}  // namespace

std::string verification_report(Model& model, std::span<const InputView> inputs,
                                std::optional<double> bound) {
  const Json report = Verifier(model, inputs).report(model.device(), bound);
  return report.dump(-1, ' ', false, Json::error_handler_t::replace);  // names need not be UTF-8
}

}  // namespace reprise
