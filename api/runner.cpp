#include "api/boundary.h"
#include "engine/tools/reports.h"

using namespace reprise;
using api::given;
using api::guarded;

namespace {

void describe_tensor(const Executable& executable, size_t index, rp_tensor& tensor) {
  tensor.dtype = static_cast<rp_dtype>(executable.output_dtype(index));
  tensor.rank = executable.output_shapes[index].size();
  tensor.shape = executable.output_shapes[index].data();
}

bool holds_elements(const rp_tensor& tensor) { return dtype_from_code(tensor.dtype).has_value(); }

}  // namespace

struct rp_runner {
  explicit rp_runner(std::shared_ptr<Model> model) : runner(std::move(model)) {}

  std::span<const InputView> view(const rp_tensor* tensors, size_t count) {
    api::view_inputs(tensors, count, inputs);
    return inputs;
  }

  std::span<rp_tensor> all_outputs(rp_tensor* tensors, size_t count) {
    const size_t wanted = runner.model().file().outputs.size();
    require(count == wanted, Status::kInvalidArgument,
            "the model has {} outputs, but {} were given", wanted, count);
    return {&given(tensors, "outputs"), count};
  }

  /// Sets all but `memory`, `data` and `bytes`, and those too where the output is no tensor.
  void describe_outputs(const Executable& executable, std::span<rp_tensor> tensors) {
    items.resize(executable.output_shapes.size() - tensors.size());
    item_counts.resize(tensors.size());
    for (size_t index = 0; index < tensors.size(); ++index) {
      rp_tensor& tensor = tensors[index];
      tensor.name = runner.model().file().outputs[index].name.c_str();
      const Form& form = executable.variant->forms.outputs[index];
      if (form.kind == Form::Kind::kTensor || form.kind == Form::Kind::kEmpty) {
        describe_tensor(executable, index, tensor);
        if (form.kind == Form::Kind::kEmpty) tensor.dtype = RP_UNDEFINED;
        continue;
      }
      const std::span own = std::span(items).subspan(form.first - tensors.size(), form.count);
      for (size_t flat = form.first; rp_tensor& item : own) {
        item = {.name = tensor.name, .memory = tensor.memory};
        item.bytes = executable.output_bytes(flat);
        describe_tensor(executable, flat++, item);
      }
      item_counts[index] = form.count;
      tensor = {tensor.name,         form.kind == Form::Kind::kMap ? RP_MAP : RP_SEQUENCE,
                tensor.memory,       1,
                &item_counts[index], own.data(),
                own.size_bytes()};
    }
  }

  void submit(std::span<const InputView> views, std::span<rp_tensor> tensors, void* stream,
              bool blocking) {
    outputs.clear();
    for (const rp_tensor& tensor : tensors)
      outputs.push_back({api::is_on_device(tensor.memory), tensor.data, tensor.bytes});
    const Executable& executable = runner.submit(views, outputs, stream, blocking);
    try {
      describe_outputs(executable, tensors);
    } catch (...) {
      runner.wait();  // a call that fails leaves no request in flight
      throw;
    }
    for (size_t index = 0; index < tensors.size(); ++index) {
      if (!holds_elements(tensors[index])) continue;
      tensors[index].data = outputs[index].data;
      tensors[index].bytes = outputs[index].capacity;
    }
    for (size_t index = 0; index < items.size(); ++index)
      items[index].data = runner.output_items()[index].data;
  }

  Runner runner;
  // Kept, so that a repeated request allocates nothing.
  std::vector<InputView> inputs;
  std::vector<OutputView> outputs;
  // What output sequences and maps point to.
  std::vector<rp_tensor> items;
  Dims item_counts;
};

rp_status rp_runner_create(rp_model* model, rp_runner** runner) {
  return guarded([&] {
    given(runner, "runner") = nullptr;
    *runner = new rp_runner(given(model, "model").model);
  });
}

void rp_runner_release(rp_runner* runner) { delete runner; }

rp_status rp_runner_prepare(rp_runner* runner, const rp_tensor* inputs, size_t input_count) {
  return guarded(
      [&] { given(runner, "runner").runner.prepare(runner->view(inputs, input_count)); });
}

rp_status rp_runner_output_shapes(rp_runner* runner, const rp_tensor* inputs, size_t input_count,
                                  rp_tensor* outputs, size_t output_count) {
  return guarded([&] {
    const std::span<rp_tensor> tensors = given(runner, "runner").all_outputs(outputs, output_count);
    const Executable& executable = runner->runner.describe(runner->view(inputs, input_count));
    runner->describe_outputs(executable, tensors);
    for (size_t index = 0; index < tensors.size(); ++index) {
      if (holds_elements(tensors[index])) tensors[index].bytes = executable.output_bytes(index);
    }
  });
}

rp_status rp_runner_run(rp_runner* runner, const rp_tensor* inputs, size_t input_count,
                        rp_tensor* outputs, size_t output_count) {
  return guarded([&] {
    given(runner, "runner")
        .submit(runner->view(inputs, input_count), runner->all_outputs(outputs, output_count),
                nullptr, true);
    runner->runner.wait();
  });
}

rp_status rp_runner_submit(rp_runner* runner, const rp_tensor* inputs, size_t input_count,
                           rp_tensor* outputs, size_t output_count, void* stream) {
  return guarded([&] {
    given(runner, "runner")
        .submit(runner->view(inputs, input_count), runner->all_outputs(outputs, output_count),
                stream, false);
  });
}

rp_status rp_runner_poll(rp_runner* runner) {
  bool done = false;
  const rp_status status = guarded([&] { done = given(runner, "runner").runner.is_done(); });
  if (status != RP_OK) return status;
  return done ? rp_runner_wait(runner) : RP_PENDING;
}

rp_status rp_runner_wait(rp_runner* runner) {
  return guarded([&] { given(runner, "runner").runner.wait(); });
}

void rp_runner_cancel(rp_runner* runner) {
  if (runner != nullptr) runner->runner.cancel();
}

void rp_runner_set_cancelled(rp_runner* runner, int is_cancelled) {
  if (runner != nullptr) runner->runner.set_cancelled(is_cancelled != 0);
}

rp_status rp_runner_profile(rp_runner* runner, const rp_tensor* inputs, size_t input_count,
                            char** json) {
  return guarded([&] {
    given(json, "json") = nullptr;
    Runner& own = given(runner, "runner").runner;
    *json = api::copy_text(profile_report(own, runner->view(inputs, input_count)));
  });
}

rp_status rp_runner_tune(rp_runner* runner, const rp_tensor* inputs, size_t input_count,
                         size_t most_candidates, char** json) {
  constexpr size_t kUsualCandidates = 16;
  return guarded([&] {
    given(json, "json") = nullptr;
    Runner& own = given(runner, "runner").runner;
    *json = api::copy_text(tune_report(own, runner->view(inputs, input_count),
                                       most_candidates > 0 ? most_candidates : kUsualCandidates));
  });
}
