#include "engine/runner/token_spans.h"

#include <algorithm>
#include <numeric>

namespace reprise {

bool TokenSpans::is_worth_packing(int64_t rows, int64_t kept, bool on_cpu) {
  constexpr int64_t kLeastSavedOnGpu = 128;  // a GEMM's tile
  return rows <= INT32_MAX && 8 * kept <= 7 * rows && (on_cpu || rows - kept >= kLeastSavedOnGpu);
}

bool TokenSpans::find_spans(const Tensor& mask, const TokenPacking& packing) {
  const auto length = static_cast<int32_t>(mask.shape()[1]);
  spans_.clear();
  int32_t rows = 0;
  bool is_binary = true;
  visit_dtype(mask.dtype(), [&]<class T>(T) {
    using Stored = std::conditional_t<std::is_same_v<T, bool>, uint8_t, T>;
    const auto* values = reinterpret_cast<const Stored*>(mask.data());
    for (int64_t sequence = 0; sequence < mask.shape()[0]; ++sequence, values += length) {
      int32_t begin = length;
      int32_t end = 0;
      for (int32_t position = 0; position < length; ++position) {
        const auto value = convert<double>(values[position]);
        is_binary &= value == 0 || value == 1;
        if (value != 0) begin = std::min(begin, position), end = position + 1;
      }
      if (end == 0 || (packing.reads_first && begin > 0) || (packing.reads_last && end < length))
        begin = 0, end = length;
      spans_.insert(spans_.end(), {rows, begin, end - begin});
      rows += end - begin;
    }
  });
  spans_shape_ = {mask.shape()[0], 3};
  tokens_shape_ = {2, rows};
  return is_binary;
}

bool TokenSpans::add_to(Request& request, const TokenPacking& packing, const Device& device,
                        bool on_cpu) {
  constexpr int kMostUnread = 64;
  const Tensor mask = request.inputs[packing.mask_port].copy_to_host(device);
  if (!find_spans(mask, packing) || !is_worth_packing(mask.count(), count(), on_cpu)) {
    unread_left_ = std::exchange(unread_, std::min(2 * unread_ + 1, kMostUnread));
    return false;
  }
  unread_ = 0;
  tokens_.resize(2 * count());
  for (int32_t sequence = 0; sequence < spans_shape_[0]; ++sequence) {
    const std::span span = std::span(spans_).subspan(3 * static_cast<size_t>(sequence), 3);
    std::fill_n(tokens_.begin() + span[0], span[2], sequence);
    const auto positions = tokens_.begin() + count() + span[0];
    std::iota(positions, positions + span[2], span[1]);
  }
  request.inputs.push_back({"spans", DType::kInt32, false, spans_shape_, spans_.data()});
  request.inputs.push_back({"tokens", DType::kInt32, false, tokens_shape_, tokens_.data()});
  return true;
}

}  // namespace reprise
