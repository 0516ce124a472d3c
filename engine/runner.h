#pragma once

#include <list>

#include "engine/sized_graph.h"
#include "engine/watchdog.h"
#include "runtime/support/interruption.h"
#include "runtime/support/process.h"

namespace reprise {

/// Where a caller wants an output. With null data it borrows the runner's memory.
struct OutputView {
  bool on_device;
  void* data;
  size_t capacity;
};

/// Runs requests on a model, one at a time, and keeps a graph for each shape that it has seen.
class Runner {
 public:
  /// A request's shapes, made ready to replay. Where sizes depend on data, each stage has one.
  struct Entry : SizedGraph {
    Dims key;
    std::vector<Dims> output_shapes;
    bool prepared = false;

    DType output_dtype(size_t index) const { return variant->program->outputs[index].dtype; }
    int64_t output_bytes(size_t index) const {
      return element_count(output_shapes[index]) * size_of(output_dtype(index));
    }
  };

  explicit Runner(std::shared_ptr<Model> model);
  Runner(const Runner&) = delete;
  Runner& operator=(const Runner&) = delete;
  ~Runner();

  /// A stage that a request has been through.
  struct Stage {
    std::shared_ptr<const Variant> variant;
    std::shared_ptr<const Plan> plan;
    Ports ports;
  };

  /// Builds the best graph for these shapes, and keeps it for good. If the inputs have data, it
  /// runs all stages but the last, adds them to `passed`, and builds the best graph for each.
  const Entry& prepare(std::span<const InputView> inputs, std::vector<Stage>* passed = nullptr);
  /// Runs all stages but the last, and builds nothing else. Entries stay valid until the runner's
  /// next call.
  const Entry& describe(std::span<const InputView> inputs);
  /// Starts a request, and points borrowed outputs at their memory. With `blocking`, wait() must
  /// follow at once. All stages but the last have ended when this returns.
  const Entry& submit(std::span<const InputView> inputs, std::span<OutputView> outputs,
                      void* stream, bool blocking);
  bool is_done() { return in_flight_ == nullptr || executor_->is_done(); }
  /// Ends the request, and throws what went wrong with it.
  void wait();
  /// These two may be called from any thread, and from a signal's handler.
  void cancel();
  /// While it is set, later requests are cancelled too.
  void set_cancelled(bool is_cancelled);

  /// For tools that replay plans themselves: prepares the inputs' shapes, runs them once, and lends
  /// `work` the plan, the executor and that request's ports, for each stage in turn.
  void experiment(
      std::span<const InputView> inputs,
      const std::function<void(const std::shared_ptr<const Plan>&, Executor&, const Ports&)>& work);

  /// Where the latest request put the tensors of its output sequences and maps, in order.
  std::span<const OutputView> output_items() const { return output_items_; }

  Model& model() { return *model_; }

 private:
  /// Memory that grows to the largest size asked of it.
  struct Staging {
    std::shared_ptr<std::byte> data;
    int64_t bytes = -1;
  };
  struct Copy {
    void* to;
    const void* from;
    int64_t bytes;
  };
  struct Extent {
    uintptr_t begin, end;
    size_t port;  // the inputs come first, and then the outputs
  };

  Entry& entry_for(std::span<const InputView> inputs, bool may_add);
  Entry* find_entry(const Dims& key, const Variant* previous);
  Entry& add_entry(const Dims& key, const Variant* previous, const Dims& readings);
  void build_best(Entry& entry);
  void make_ready(Entry& entry);
  void start_in_this_process();
  void begin_request();
  void restart_clock();
  void launch(const Entry& entry, void* stream, bool blocking);
  void finish(const Entry& entry, int repeats = 0);
  /// If `error` is a float16 overflow, gives the entry a graph that avoids it. Returns whether it
  /// has launched that.
  bool repeat_wider(const Entry& entry, const StepError& error, int repeats);
  void require_not_stopped() const;
  void* staged(Staging& staging, int64_t bytes, bool on_device);
  void bind_inputs();
  void bind_outputs(const Entry& entry, std::span<OutputView> outputs, bool blocking);
  void bind_output(const Entry& entry, OutputView& output, bool blocking);
  const std::string& output_name(const Entry& entry, size_t index) const;
  void check_apart(const Entry& entry);

  /// Does `work`, which a cancel or the time limit may cut short.
  template <class Work>
  decltype(auto) stoppable(const Work& work);
  /// Does `work` as a new request, and if memory runs out, makes room and does it once more.
  /// `outputs` are the request's; without them, what the last request was lent stays valid.
  template <class Work>
  const Entry& with_room(std::optional<std::span<OutputView>> outputs, const Work& work);
  void make_room(std::optional<std::span<const OutputView>> outputs);
  void release(Staging& staging);

  /// Runs all stages but the last, and gives that one ready to launch.
  Entry& pass_stages(Entry& first, void* stream, bool wait_for_best,
                     std::vector<Stage>* passed = nullptr);
  /// Gives the outputs that are read back.
  std::vector<Tensor> run_stage(const Entry& entry, void* stream);
  void add_host_results(const std::vector<Tensor>& results, Dims& readings);
  void* carrier(size_t place, int64_t bytes);

  std::shared_ptr<Model> model_;
  std::unique_ptr<Executor> executor_;
  std::list<Entry> entries_;  // most recently used first
  std::multimap<Dims, std::list<Entry>::iterator> by_key_;
  std::vector<Staging> input_staging_, output_staging_, host_outputs_, carried_;

  // The latest request.
  Request request_;
  Ports ports_;
  std::vector<OutputView> output_items_;
  std::vector<OutputView> outputs_as_given_;
  std::vector<Copy> copies_in_, copies_out_, copies_after_wait_;
  std::vector<Extent> extents_;
  // Replaced by larger memory. A caller may have passed it back as an input.
  std::vector<Staging> outgrown_;
  // They own strings that outputs point to, and which a caller may pass back as well.
  std::vector<Tensor> host_results_, earlier_host_results_;
  const Entry* in_flight_ = nullptr;
  bool can_repeat_ = false;  // nothing can have read the outputs before the wait
  std::atomic<bool> cancelled_ = false, cancels_all_ = false, timed_out_ = false;
  const StopTest is_stopped_ = [this] { return cancelled_ || timed_out_; };
  ForkNotice fork_;
  std::unique_ptr<Watchdog> watchdog_;
};

}  // namespace reprise
