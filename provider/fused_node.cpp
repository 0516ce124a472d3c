#include "provider/fused_node.h"

#include <algorithm>

#include "provider/gpu_memory.h"
#include "provider/serialize.h"
#include "provider/terminate.h"

namespace reprise::provider {
namespace {

Handle<rp_model> load(Ort::ConstGraph graph, Ort::ConstNode node, const Settings& settings) {
  const Serialized file = serialize(graph, node.GetInputs(), node.GetOutputs(), NodeNames::kOwn);
  const Handle<rp_options> options = settings.model_options(graph);
  for (const Ort::ConstValueInfo& weight : file.weights) {
    const std::string name = weight.GetName();
    const rp_tensor tensor = view(initializer_of(weight), name.c_str(), RP_MEMORY_HOST);
    check(rp_options_set_constant(options.get(), &tensor));
  }
  return make<rp_model>(rp_model_load_memory, file.bytes.data(), file.bytes.size(), nullptr,
                        options.get());
}

/// ONNX Runtime's tensor for an output: the caller's own, if one is bound.
rp_tensor place(Ort::KernelContext context, size_t index, const rp_tensor& output) {
  Ort::UnownedValue value = context.GetOutput(index, output.shape, output.rank);
  const rp_tensor given = view(Ort::ConstValue{value}, output.name, memory_of(value));
  if (given.dtype != output.dtype) {
    throw Ort::Exception(std::string("Reprise: '") + output.name + "' is " +
                             rp_dtype_name(output.dtype) + ", but ONNX Runtime expects " +
                             rp_dtype_name(given.dtype),
                         ORT_EP_FAIL);
  }
  return {.memory = given.memory, .data = given.data, .bytes = output.bytes};
}

}  // namespace

FusedNode::FusedNode(Ort::ConstGraph graph, Ort::ConstNode node, const Settings& settings)
    : OrtNodeComputeInfo{ORT_API_VERSION},
      device_(settings.device),
      model_(load(graph, node, settings)) {
  CreateState = [](OrtNodeComputeInfo*, OrtNodeComputeContext*, void** state) -> OrtStatus* {
    *state = nullptr;
    return nullptr;
  };
  ReleaseState = [](OrtNodeComputeInfo*, void*) {};
  Compute = [](OrtNodeComputeInfo* self, void*, OrtKernelContext* context) {
    return guarded([&] { static_cast<FusedNode*>(self)->compute(Ort::KernelContext(context)); });
  };
}

FusedNode::Worker FusedNode::take_worker() {
  const std::scoped_lock lock(mutex_);
  if (idle_.empty()) return {make<rp_runner>(rp_runner_create, model_.get())};
  Worker worker = std::move(idle_.back());
  idle_.pop_back();
  return worker;
}

void FusedNode::compute(Ort::KernelContext context) {
  // There is one if CUDAExecutionProvider shares the graph, and it may be writing our inputs.
  if (void* stream = context.GetGPUComputeStream()) synchronize(device_, stream);
  Worker worker = take_worker();
  const auto give_back = [&] {
    const std::scoped_lock lock(mutex_);
    idle_.push_back(std::move(worker));
  };
  try {
    run(worker, context);
  } catch (...) {
    give_back();  // it keeps its graphs
    throw;
  }
  give_back();
}

void FusedNode::run(Worker& worker, Ort::KernelContext context) {
  const CancelOnTerminate cancel(worker.runner.get());
  worker.inputs.resize(context.GetInputCount());
  for (size_t index = 0; index < worker.inputs.size(); ++index) {
    const Ort::ConstValue input = context.GetInput(index);
    worker.inputs[index] = view(input, nullptr, memory_of(input));
  }
  const bool is_placed = place_outputs(worker, context);
  check(rp_runner_run(worker.runner.get(), worker.inputs.data(), worker.inputs.size(),
                      worker.outputs.data(), worker.outputs.size()));
  values_decide_shapes_ = !is_placed;
  for (size_t index = 0; !is_placed && index < worker.outputs.size(); ++index) {
    const rp_tensor& borrowed = worker.outputs[index];
    const rp_tensor placed = place(context, index, borrowed);
    check(rp_memory_copy(model_.get(), placed.data, placed.memory, borrowed.data, RP_MEMORY_DEVICE,
                         borrowed.bytes));
  }
}

// Given the values, Reprise might run most of the model to tell the shapes. Without them it
// refuses, and the outputs are then borrowed and copied. The run itself reports a bad request.
bool FusedNode::place_outputs(Worker& worker, Ort::KernelContext context) {
  worker.outputs.assign(context.GetOutputCount(), {.memory = RP_MEMORY_DEVICE});
  if (values_decide_shapes_) return false;
  worker.shapes_only = worker.inputs;
  for (rp_tensor& input : worker.shapes_only) input.data = nullptr;
  if (rp_runner_output_shapes(worker.runner.get(), worker.shapes_only.data(), worker.inputs.size(),
                              worker.outputs.data(), worker.outputs.size()) != RP_OK)
    return false;
  for (size_t index = 0; index < worker.outputs.size(); ++index)
    worker.outputs[index] = place(context, index, worker.outputs[index]);
  return true;
}

}  // namespace reprise::provider
