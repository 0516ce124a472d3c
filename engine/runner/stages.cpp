// The stages of a request whose sizes depend on data. ops/ir/stages.h says how they are lowered.
#include <utility>

#include "engine/runner/runner.h"

namespace reprise {
namespace {

constexpr int kUntimedStages = 16;

void append_elements(Dims& data_sizes, const Tensor& tensor) {
  for (int64_t index = 0; index < tensor.count(); ++index) {
    data_sizes.push_back(is_float(tensor.dtype()) ? bits_as<int64_t>(tensor.double_at(index))
                                                  : tensor.integer_at(index));
  }
}

}  // namespace

// A place is never used twice in one request, since any later stage may read it.
void* Runner::carrier(size_t place, int64_t bytes) {
  if (place >= carried_.size()) carried_.resize(place + 1);
  return staged(carried_[place], bytes, true);
}

std::vector<Tensor> Runner::run_stage(Executable& executable, void* stream) {
  const size_t first_place = io_.ports.inputs.size() - request_.inputs.size();
  std::vector<Tensor> read;
  io_.ports.outputs.clear();
  io_.copies_out.clear();
  for (size_t index = 0; index < executable.output_shapes.size(); ++index) {
    const int64_t bytes = executable.output_bytes(index);
    void* port = io_.ports.outputs.emplace_back(carrier(first_place + index, bytes));
    if (std::ssize(read) == executable.variant->end->read_count) continue;
    read.emplace_back(executable.output_dtype(index), executable.output_shapes[index]);
    if (bytes > 0) io_.copies_out.push_back({read.back().data(), port, bytes});
  }
  launch(executable, stream, true);
  finish(executable);
  return read;
}

void Runner::add_host_results(const std::vector<Tensor>& results, Dims& data_sizes) {
  for (const Tensor& result : results) {
    void* port = carrier(io_.ports.inputs.size() - request_.inputs.size(), result.bytes());
    if (result.bytes() > 0) io_.copies_in.push_back({port, result.data(), result.bytes()});
    io_.ports.inputs.push_back(port);
    data_sizes.insert(data_sizes.end(), result.shape().begin(), result.shape().end());
    host_results_.push_back(result);
  }
}

Executable& Runner::pass_stages(Executable& first, void* stream, bool wait_for_best,
                                std::vector<Stage>* passed) {
  if (!first.variant->end) return first;
  earlier_host_results_ = std::exchange(host_results_, {});
  Executable* executable = &first;
  Dims data_sizes;
  for (int count = 1; executable->variant->end; ++count) {
    const std::vector<Tensor> read =
        run_stage(*executable, stream);  // which may replace the variant
    const StageEnd* end = &*executable->variant->end;
    require_not_stopped();
    // Lowering and compiling do not count as running, unless a loop keeps calling for more.
    if (watchdog_ && count < kUntimedStages) watchdog_->pause();
    if (passed != nullptr) passed->push_back({executable->variant, executable->plan, io_.ports});
    io_.ports.inputs.insert(io_.ports.inputs.end(), io_.ports.outputs.begin(),
                            io_.ports.outputs.end());
    io_.copies_in.clear();
    if (end->host_function) {
      read_mapped(model_->file().mapped_files,
                  [&] { add_host_results(end->host_function(read), data_sizes); });
    } else {
      for (const Tensor& tensor : read) append_elements(data_sizes, tensor);
    }

    const std::shared_ptr<const Variant> previous = executable->variant;
    Dims key = request_.key;
    key.insert(key.end(), data_sizes.begin(), data_sizes.end());
    executable = find_executable(key, previous.get());
    if (executable == nullptr) executable = &add_executable(key, previous.get(), data_sizes);
    build(*executable, wait_for_best);
  }
  return *executable;
}

}  // namespace reprise
