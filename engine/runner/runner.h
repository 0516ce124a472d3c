#pragma once

#include "engine/executable.h"
#include "engine/runner/token_spans.h"
#include "engine/runner/watchdog.h"
#include "runtime/support/interruption.h"
#include "runtime/support/process.h"

namespace reprise {

/// Where a caller wants an output. With null data it borrows the runner's memory.
struct OutputView {
  bool on_device;
  void* data;
  size_t capacity;
};

/// Runs requests on a model, one at a time, and keeps an executable for each shape that it has
/// seen. Where sizes depend on data, each stage has one.
class Runner {
 public:
  explicit Runner(std::shared_ptr<Model> model);
  Runner(const Runner&) = delete;
  Runner& operator=(const Runner&) = delete;
  ~Runner();

  /// A stage that a request has been through.
  struct Stage {
    std::shared_ptr<Variant> variant;
    std::shared_ptr<const Plan> plan;
    Ports ports;
  };

  /// Builds the best graph for these shapes, and keeps it for good. If the inputs have data, it
  /// runs all stages but the last, adds them to `passed`, and builds the best graph for each.
  Executable& prepare(std::span<const InputView> inputs, std::vector<Stage>* passed = nullptr);
  /// Runs all stages but the last, and builds nothing else. Executables stay valid until the
  /// runner's next call.
  const Executable& describe(std::span<const InputView> inputs);
  /// Starts a request, and points borrowed outputs at their memory. With `blocking`, wait() must
  /// follow at once. All stages but the last have ended when this returns.
  const Executable& submit(std::span<const InputView> inputs, std::span<OutputView> outputs,
                           void* stream, bool blocking);
  bool is_done() { return in_flight_ == nullptr || executables_.executor().is_done(); }
  /// Ends the request, and throws what went wrong with it.
  void wait();
  /// These two may be called from any thread, and from a signal's handler.
  void cancel();
  /// While it is set, later requests are cancelled too.
  void set_cancelled(bool is_cancelled);

  /// For tools that replay plans themselves: prepares the inputs' shapes, runs them once, and lends
  /// `work` an executable and that request's buffers, for each stage in turn.
  void experiment(std::span<const InputView> inputs,
                  const std::function<void(const Executable&, const Io&)>& work);

  /// Where the latest request put the tensors of its output sequences and maps, in order.
  std::span<const OutputView> output_items() const { return output_items_; }

  Model& model() { return *model_; }

 private:
  /// Memory that grows to the largest size asked of it.
  struct Staging {
    std::shared_ptr<std::byte> data;
    int64_t bytes = -1;
  };
  struct Extent {
    uintptr_t begin, end;
    size_t port;  // the inputs come first, and then the outputs
  };

  Executable& executable_for(std::span<const InputView> inputs, bool may_add);
  Executable* find_executable(const Dims& key, const Variant* previous);
  Executable& add_executable(const Dims& key, const Variant* previous, const Dims& data_sizes);
  void build(Executable& executable, bool wait_for_best);
  void start_in_this_process();
  void begin_request();
  void restart_clock();
  void launch(const Executable& executable, void* stream, bool blocking);
  void finish(Executable& executable, int repeats = 0);
  /// If `error` is a float16 overflow, gives the executable a graph that avoids it. Returns whether
  /// it has launched that.
  bool repeat_in_float32(Executable& executable, const StepError& error, int repeats);
  void require_not_stopped() const;
  void* staged(Staging& staging, int64_t bytes, bool on_device);
  void bind_inputs();
  void bind_outputs(const Executable& executable, std::span<OutputView> outputs);
  void bind_output(const Executable& executable, OutputView& output);
  const std::string& output_name(const Executable& executable, size_t index) const;
  void check_apart(const Executable& executable);

  /// Does `work`, which a cancel or the time limit may cut short.
  template <class Work>
  decltype(auto) stoppable(const Work& work);
  /// Does `work` as a new request, and if memory runs out, makes room and does it once more.
  /// `outputs` are the request's; without them, what the last request was lent stays valid.
  template <class Work>
  Executable& with_room(std::optional<std::span<OutputView>> outputs, const Work& work);
  void make_room(std::optional<std::span<const OutputView>> outputs);
  void release(Staging& staging);

  /// Null unless the request's shapes could gain from leaving out padding.
  const Packing* packing_of(const Executable& dense) const;
  Executable* packed_executable(const Executable& dense, int64_t tokens);
  /// What runs the request in the place of `dense`. The request gains the inputs that it takes.
  Executable& without_padding(Executable& dense, void* stream);
  Executable& prepare_packed(Executable& dense);

  /// Runs all stages but the last, and gives that one ready to launch.
  Executable& pass_stages(Executable& first, void* stream, bool wait_for_best,
                          std::vector<Stage>* passed = nullptr);
  /// Gives the outputs that are read back.
  std::vector<Tensor> run_stage(Executable& executable, void* stream);
  void add_host_results(const std::vector<Tensor>& results, Dims& data_sizes);
  void* carrier(size_t place, int64_t bytes);

  std::shared_ptr<Model> model_;
  ExecutableCache executables_;  // those of prepared shapes are pinned
  std::vector<Staging> input_staging_, output_staging_, host_outputs_, carried_;

  // The latest request.
  Request request_;
  Io io_;
  std::vector<OutputView> output_items_;
  std::vector<OutputView> outputs_as_given_;
  TokenSpans token_spans_;
  std::vector<Extent> extents_;
  // Replaced by larger memory. A caller may have passed it back as an input.
  std::vector<Staging> outgrown_;
  // They own strings that outputs point to, and which a caller may pass back as well.
  std::vector<Tensor> host_results_, earlier_host_results_;
  Executable* in_flight_ = nullptr;
  bool can_repeat_ = false;  // nothing can have read the outputs before the wait
  std::atomic<bool> cancelled_ = false, cancels_all_ = false, timed_out_ = false;
  const StopTest is_stopped_ = [this] { return cancelled_ || timed_out_; };
  ForkNotice fork_;
  std::unique_ptr<Watchdog> watchdog_;
};

}  // namespace reprise
