// A Python function that gives each step's mask, on the generator's thread.
#pragma once

#include <reprise/generate.h>

#include <span>

#include "handles.h"

namespace reprise::python {

class TokenMask {
 public:
  /// Takes the latest token, if there is one. It gives the bits, or None to cancel.
  using Function = nb::typed<nb::callable, std::optional<nb::bytes>(std::optional<int32_t>)>;

  /// The function must keep its sequence alive. So it is held weakly, or the two would be a cycle
  /// that Python's collector cannot see.
  explicit TokenMask(const Function& function) : function_(function) {}

  /// Cancels the generation if it gets no bits. The sequence and this may be gone when it returns.
  void fill(rp_sequence* sequence, std::optional<int32_t> latest, std::span<uint32_t> mask) const;

  /// Whether this thread is in such a function, and so holds up a generator.
  static bool is_being_filled();
  /// Waits for the calls in progress, and lets no more begin. A Python that is ending would stop
  /// the generator's thread for good, and the release of a sequence waits for that thread.
  static void stop_all();

 private:
  nb::weakref function_;
};

}  // namespace reprise::python
