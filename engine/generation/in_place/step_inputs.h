#pragma once

#include "engine/generation/stepper.h"
#include "ops/primitives/sample/device/sample_args.h"

namespace reprise {

/// The small inputs of a step and of its sampling. They are set on the host, and travel in one
/// copy.
class StepInputs {
 public:
  struct Parts {
    int64_t* sequence_table;
    int64_t* source_table;
    SampleRow* sample_rows;
    int64_t* tokens;
  };

  StepInputs(Residency& residency, int64_t rows, int64_t tokens);

  /// A negative slot pads the batch.
  void place(int64_t row, int slot, int64_t past, int64_t source);
  /// Sets what the job's sampling needs, and gives that for the caller to finish.
  SampleRow& prepare_sampling(int64_t row, const DecodeJob& job, int64_t vocabulary);
  /// The copy of everything, up to the first `tokens` tokens.
  Copy upload(int64_t tokens) const;

  Parts on_host() { return parts_of(host_.data()); }
  Parts on_device() const { return parts_of(device_memory_.get()); }

 private:
  /// The device memory behind one of a SampleRow's pointers.
  struct List {
    std::shared_ptr<std::byte> memory;
    size_t bytes = 0;
  };
  struct RowLists {
    List rules, prefixes, sequence, seen, stop_tokens;
  };

  Parts parts_of(std::byte* start) const;
  /// Null if there are no items. The list has room for `spare` more.
  template <class T>
  T* sent(List& list, const std::vector<T>& items, size_t spare = 0);

  Residency& residency_;
  int64_t rows_;
  Tensor host_;
  std::shared_ptr<std::byte> device_memory_;
  std::vector<RowLists> lists_;
};

}  // namespace reprise
