#include "token_mask.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <mutex>
#include <shared_mutex>

namespace reprise::python {
namespace {

std::atomic<bool> is_stopped = false;
std::shared_mutex calls;  // each holds a share
thread_local bool is_in_call = false;

bool copy_bits(nb::handle function, std::optional<int32_t> latest, std::span<uint32_t> mask) {
  if (function.is_none()) return false;
  try {
    const nb::object bits = latest ? function(*latest) : function(nb::none());
    if (!nb::isinstance<nb::bytes>(bits)) return false;
    const auto bytes = nb::borrow<nb::bytes>(bits);
    std::memcpy(mask.data(), bytes.data(), std::min(bytes.size(), mask.size_bytes()));
    return true;
  } catch (nb::python_error& error) {
    error.discard_as_unraisable(function);
    return false;
  }
}

}  // namespace

void TokenMask::fill(rp_sequence* sequence, std::optional<int32_t> latest,
                     std::span<uint32_t> mask) const {
  const std::shared_lock share(calls);
  if (is_stopped) return rp_sequence_cancel(sequence);
  is_in_call = true;
  with_gil([&] {
    const nb::object function = function_();
    if (!copy_bits(function, latest, mask)) rp_sequence_cancel(sequence);
  });
  is_in_call = false;
}

bool TokenMask::is_being_filled() { return is_in_call; }

void TokenMask::stop_all() {
  const WithoutGil unlocked;
  is_stopped = true;
  const std::scoped_lock all(calls);
}

}  // namespace reprise::python
