#include "engine/verification.h"

#include <algorithm>
#include <cmath>

#include "engine/one_run.h"
#include "loaders/onnx/variations.h"
#include "ops/ir/lowering_log.h"
#include "runtime/support/log.h"

namespace reprise {
namespace {

using Results = std::vector<NamedResult>;

/// How many of the node's first inputs the option `precision` rounds.
size_t rounded_operands(const Node& node) {
  static const std::map<std::string_view, size_t> counts{{"Attention", 3},     {"Conv", 2},
                                                         {"ConvTranspose", 2}, {"Einsum", 2},
                                                         {"Gemm", 2},          {"MatMul", 2}};
  const auto found = counts.find(node.op_type);
  return found == counts.end() ? 0 : std::min(found->second, node.inputs.size());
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
    fast_.device =
        model.device().target.is_cpu() ? Options::DeviceKind::kCpu : Options::DeviceKind::kCuda;
    reference_ = fast_;
    reference_.device = Options::DeviceKind::kCpu;
    reference_.precision = Precision::kFloat32;
    reference_.fuse = false;
    reference_.pool = nullptr;
    reference_.timeout_ms = 0;
    reference_.memory_limit = Options().memory_limit;
  }

  Verdict verdict(std::optional<double> bound) {
    log(LogLevel::kProgress, "running the fast path");
    const Results got = run_once(file_, logged_to(log_), inputs_);
    Verdict result{bound.value_or(usual_bound())};
    tolerance_.relative_l2 = result.bound;

    log(LogLevel::kProgress, "running the reference");
    const std::vector<std::string> watched = float16_values();
    const Results wanted = run_once(with_peaks(wide_file_, watched), reference_, wide_inputs_);
    result.overflows = overflows(watched, wanted);
    result.outputs = compared(got, std::span(wanted).subspan(watched.size()));
    if (const auto wrong = std::ranges::find_if(result.outputs, &Verdict::Output::differs);
        wrong != result.outputs.end())
      result.divergence = bisect(*wrong);
    return result;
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
    if (fast_.precision == Precision::kBFloat16 || computes_in(DType::kBFloat16)) return 3e-2;
    return fast_.precision != Precision::kFloat32 || computes_in(DType::kFloat16) ? 5e-3 : 1e-4;
  }

  // Sequences may differ in length, so results are matched by name.
  std::vector<Verdict::Output> compared(const Results& got,
                                        std::span<const NamedResult> wanted) const {
    std::vector<Verdict::Output> outputs;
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
      if (fast_.precision != Precision::kFloat16 ||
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

  std::vector<Verdict::Overflow> overflows(const std::vector<std::string>& watched,
                                           const Results& peaks) const {
    std::map<std::string, double> too_large;
    for (size_t index = 0; index < watched.size(); ++index) {
      const double peak = peaks[index].tensor.double_at(0);
      if (rounded(peak, DType::kFloat16) == HUGE_VAL) too_large[watched[index]] = peak;
    }
    const auto is_too_large = [&](const std::string& name) { return too_large.contains(name); };
    std::vector<Verdict::Overflow> found;
    std::set<std::string> seen;
    for (int index = 0; index < std::ssize(file_.nodes); ++index) {
      const Node& node = file_.nodes[index];
      // A weight or a model's input has no node of its own, so it goes under one that rounds it.
      for (const std::string& name : std::span(node.inputs).first(rounded_operands(node))) {
        if (is_too_large(name) && seen.insert(name).second)
          found.push_back({index, name, too_large[name]});
      }
      seen.insert(node.outputs.begin(), node.outputs.end());
      const auto value = std::ranges::find_if(node.outputs, is_too_large);
      if (value != node.outputs.end() && std::ranges::none_of(node.inputs, is_too_large))
        found.push_back({index, *value, too_large[*value]});
    }
    return found;
  }

  OnnxModel cut(const OnnxModel& file, size_t count) const {
    std::set<std::string> tensors;
    for (const auto& [name, dtype] : log_.tensors) tensors.insert(name);
    return first_nodes(file, count, tensors);
  }

  /// The results that the rest would read, when only the first `count` nodes run.
  std::vector<Verdict::Output> results_after(size_t count, const Options& options) const {
    if (count == file_.nodes.size())  // whose outputs may be sequences too
      return compared(run_once(file_, options, inputs_),
                      run_once(wide_file_, reference_, wide_inputs_));
    const OnnxModel start = cut(file_, count);
    if (start.outputs.empty()) return {};
    return compared(run_once(start, options, inputs_),
                    run_once(cut(wide_file_, count), reference_, wide_inputs_));
  }

  // Making every value an output would undo the fusion that is in question. So the model is cut
  // short instead, which leaves all that lies before the cut fused.
  std::optional<Verdict::Divergence> bisect(Verdict::Output wrong) const {
    size_t agree = 0;
    size_t differ = file_.nodes.size();
    if (differ == 0) return std::nullopt;
    LoweringLog record = log_;
    while (differ - agree > 1) {
      log(LogLevel::kProgress, "searching {} nodes for the difference", differ - agree);
      const size_t middle = (agree + differ) / 2;
      LoweringLog attempt;
      const std::vector<Verdict::Output> results = results_after(middle, logged_to(attempt));
      const auto difference =
          std::ranges::find_if(results.rbegin(), results.rend(), &Verdict::Output::differs);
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
    const std::vector<Verdict::Output> results = results_after(differ, unfused);
    const auto same = std::ranges::find(results, wrong.name, &Verdict::Output::name);
    return {{node, wrong, record.rewrites[node], same != results.end() ? *same : wrong}};
  }

  const OnnxModel& file_;
  OnnxModel wide_file_;
  Options fast_, reference_;
  HostRequest inputs_, wide_inputs_;
  LoweringLog log_;
  Tolerance tolerance_;
};

}  // namespace

Verdict verify(Model& model, std::span<const InputView> inputs, std::optional<double> bound) {
  return Verifier(model, inputs).verdict(bound);
}

}  // namespace reprise
