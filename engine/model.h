#pragma once

#include <future>
#include <list>

#include "engine/options.h"
#include "engine/request.h"
#include "graphs/device.h"
#include "graphs/passes/float16_range.h"
#include "graphs/passes/passes.h"
#include "graphs/tuning_store.h"
#include "ops/ir/stages.h"

namespace reprise {

/// The model, or one stage of it, lowered and fused for all requests that pass its guards.
struct Variant : std::enable_shared_from_this<Variant> {
  Guards guards;
  Dims ranks;
  PortForms forms;
  /// Inputs whose values decided a shape, with those values.
  std::map<int, Tensor> steering;
  std::shared_ptr<const Program> program;

  /// For each step, the candidates whose kernels are compiled. Guarded by the model.
  std::vector<std::set<std::string>> compiled;

  /// Set unless it is the last stage. The program's outputs are then what it hands on.
  std::optional<StageEnd> end;
  std::shared_ptr<const Variant> previous;
};

/// A loaded model: its file, its weights on one device, and its variants. Thread-safe.
class Model {
 public:
  /// `read` parses the file, while the device starts.
  Model(const std::function<OnnxModel()>& read, Options options);
  Model(const Model&) = delete;
  Model& operator=(const Model&) = delete;
  ~Model();

  /// The first stage, or the one after `previous`, given all that has been read back so far. Lowers
  /// the model again if no variant's guards hold.
  std::shared_ptr<Variant> variant_for(const Request& request, const Variant* previous = nullptr,
                                       const Dims& readings = {});
  /// Of the variants that nothing else holds, keeps the `kept` most recently asked for. Frees the
  /// constants that only the others read.
  void evict_variants(size_t kept);
  /// Whether the inputs that steer the variant's shapes have its values.
  bool steers_alike(const Variant& variant, const Request& request);

  struct ReadyPlan {
    std::shared_ptr<const Plan> plan;
    /// Set if better kernels are being compiled: plan again once this is ready.
    std::shared_future<void> better;
  };
  /// A plan whose kernels and weights are on the device. Unless `wait_for_best`, it makes do with
  /// kernels that are already compiled, where there are any.
  ReadyPlan ready_plan(Variant& variant, const Dims& symbols, bool wait_for_best);
  /// The best plan known for any kind of device. Nothing is compiled.
  Plan best_plan(const Variant& variant, const Dims& symbols, const Target& target);
  /// Whether the `backends` option names this candidate, or names none at all.
  bool allows(const Candidate& candidate) const;
  /// Fails as `error` does, and names the nodes of its step.
  [[noreturn]] void blame(const Plan& plan, const StepError& error) const;
  /// From now on, the products that read what overflowed in `step` are lowered in float32; with no
  /// step, all products are.
  void widen(const Program& program, std::optional<int> step);

  const OnnxModel& file() const { return file_; }
  const Options& options() const { return options_; }
  Device& device() { return *device_; }
  KernelCache& kernels() { return kernels_; }
  ConstantPool& constants() { return constants_; }
  PassOptions pass_options() const {
    return {options_.fuse,  options_.self_check,   options_.precision,
            float32_nodes_, options_.lowering_log, &float16_range_};
  }
  TuningStore& tuning() { return *tuning_; }

  std::atomic<uint64_t> replays = 0, graph_builds = 0, lowerings = 0;

 private:
  Tensor read_steering_input(const Request& request, int port);
  std::shared_ptr<Variant> lower_variant(const Request& request, const Variant* previous,
                                         const Dims& readings);
  void evict_while_locked(size_t kept);
  size_t best_candidate(const Problem& problem, std::span<const Candidate> candidates);
  void prepare(Variant& variant, const Plan& plan);
  std::shared_future<void> improve_later(Variant& variant, const Dims& symbols);

  Options options_;
  KernelCache kernels_;
  OnnxModel file_;
  std::set<int> float32_nodes_;
  mutable Float16Range float16_range_;
  ConstantPool constants_;
  std::unique_ptr<Device> device_;
  std::unique_ptr<TuningStore> tuning_;

  std::timed_mutex lowering_mutex_;
  std::mutex mutex_;
  std::list<std::shared_ptr<Variant>> variants_;  // of all stages, most recently asked for first
  std::shared_future<void> improvement_;
};

}  // namespace reprise
