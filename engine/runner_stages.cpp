// The stages of a request whose sizes depend on data. ops/ir/stages.h says how they are lowered.
#include <utility>

#include "engine/runner.h"

namespace reprise {
namespace {

constexpr int kUntimedStages = 16;

void append_elements(Dims& readings, const Tensor& tensor) {
  for (int64_t index = 0; index < tensor.count(); ++index) {
    readings.push_back(is_float(tensor.dtype()) ? bits_as<int64_t>(tensor.double_at(index))
                                                : tensor.integer_at(index));
  }
}

}  // namespace

// A place is never used twice in one request, since any later stage may read it.
void* Runner::carrier(size_t place, int64_t bytes) {
  if (place >= carried_.size()) carried_.resize(place + 1);
  return staged(carried_[place], bytes, true);
}

std::vector<Tensor> Runner::run_stage(const Entry& entry, void* stream) {
  const size_t first_place = ports_.inputs.size() - request_.inputs.size();
  std::vector<Tensor> read;
  ports_.outputs.clear();
  copies_out_.clear();
  for (size_t index = 0; index < entry.output_shapes.size(); ++index) {
    const int64_t bytes = entry.output_bytes(index);
    void* port = ports_.outputs.emplace_back(carrier(first_place + index, bytes));
    if (std::ssize(read) == entry.variant->end->read_count) continue;
    read.emplace_back(entry.output_dtype(index), entry.output_shapes[index]);
    if (bytes > 0) copies_out_.push_back({read.back().data(), port, bytes});
  }
  launch(entry, stream, true);
  finish(entry);
  return read;
}

void Runner::add_host_results(const std::vector<Tensor>& results, Dims& readings) {
  for (const Tensor& result : results) {
    void* port = carrier(ports_.inputs.size() - request_.inputs.size(), result.bytes());
    if (result.bytes() > 0) copies_in_.push_back({port, result.data(), result.bytes()});
    ports_.inputs.push_back(port);
    readings.insert(readings.end(), result.shape().begin(), result.shape().end());
    host_results_.push_back(result);
  }
}

Runner::Entry& Runner::pass_stages(Entry& first, void* stream, bool wait_for_best,
                                   std::vector<Stage>* passed) {
  if (!first.variant->end) return first;
  earlier_host_results_ = std::exchange(host_results_, {});
  Entry* entry = &first;
  Dims readings;
  for (int count = 1; entry->variant->end; ++count) {
    const std::vector<Tensor> read = run_stage(*entry, stream);  // which may replace the variant
    const StageEnd* end = &*entry->variant->end;
    require_not_stopped();
    // Lowering and compiling do not count as running, unless a loop keeps calling for more.
    if (watchdog_ && count < kUntimedStages) watchdog_->pause();
    if (passed != nullptr) passed->push_back({entry->variant, entry->plan, ports_});
    ports_.inputs.insert(ports_.inputs.end(), ports_.outputs.begin(), ports_.outputs.end());
    copies_in_.clear();
    if (end->host_function) {
      read_mapped(model_->file().mapped_files,
                  [&] { add_host_results(end->host_function(read), readings); });
    } else {
      for (const Tensor& tensor : read) append_elements(readings, tensor);
    }

    const std::shared_ptr<const Variant> previous = entry->variant;
    Dims key = request_.key;
    key.insert(key.end(), readings.begin(), readings.end());
    entry = find_entry(key, previous.get());
    if (entry == nullptr) entry = &add_entry(key, previous.get(), readings);
    wait_for_best ? build_best(*entry) : make_ready(*entry);
  }
  return *entry;
}

}  // namespace reprise
