#pragma once

#include <future>
#include <list>

#include "engine/compile.h"
#include "engine/options.h"
#include "engine/request.h"
#include "graphs/execution/executor.h"
#include "graphs/passes/float16_range.h"
#include "graphs/tuning_store.h"

namespace reprise {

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
                                       const Dims& data_sizes = {});
  /// Of the variants that nothing else holds, keeps the `kept` most recently asked for. Frees the
  /// constants that only the others read.
  void evict_variants(size_t kept);
  /// Whether the request has the values that decided the variant's shapes.
  bool has_shape_inputs(const Variant& variant, const Request& request);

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
  /// From now on, the GEMMs that read what overflowed in `step` are lowered in float32; with no
  /// step, all are.
  void keep_in_float32(const Program& program, std::optional<int> step);

  std::unique_ptr<Executor> make_executor();
  /// How much more of the device is in use than when it was opened, by any process.
  uint64_t device_memory_growth() const;

  const OnnxModel& file() const { return file_; }
  const Options& options() const { return options_; }
  Device& device() const { return residency_->device; }
  Residency& residency() { return *residency_; }
  ConstantPool& constants() { return constants_; }
  PassOptions pass_options() const {
    return {options_.fuse,  options_.self_check,   options_.precision,
            float32_nodes_, options_.lowering_log, &float16_range_};
  }
  TuningStore& tuning() { return *tuning_; }

  std::atomic<uint64_t> replays = 0, graph_builds = 0, lowerings = 0;

 private:
  Device& open_device(std::string& why_not_gpu);
  Tensor read_shape_input(const Request& request, int port);
  std::shared_ptr<Variant> lower_variant(const Request& request, const Variant* previous,
                                         const Dims& data_sizes);
  std::optional<Packing> pack(Graph& graph, const Variant& dense, const Request& request);
  void evict_while_locked(size_t kept);
  size_t best_candidate(const Problem& problem, std::span<const Candidate> candidates);
  void load(Variant& variant, const Plan& plan, const Plan* also_compiled = nullptr);
  std::optional<Plan> plan_ahead(const Variant& variant, const Plan& first);
  std::shared_future<void> improve_later(Variant& variant, const Dims& symbols);

  Options options_;
  OnnxModel file_;
  std::set<int> float32_nodes_;
  mutable Float16Range float16_range_;
  ConstantPool constants_;
  int64_t used_at_start_ = 0;  // of the device's bytes
  std::unique_ptr<Residency> residency_;
  std::unique_ptr<TuningStore> tuning_;

  std::timed_mutex lowering_mutex_;
  std::mutex mutex_;
  std::list<std::shared_ptr<Variant>> variants_;  // of all stages, most recently asked for first
  std::shared_future<void> improvement_;
  std::once_flag lacks_mask_;
};

}  // namespace reprise
