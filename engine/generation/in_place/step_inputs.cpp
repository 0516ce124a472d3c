#include "engine/generation/in_place/step_inputs.h"

namespace reprise {
namespace {

constexpr int64_t kWordBytes = sizeof(int64_t);
constexpr int64_t kRowBytes = 4 * kWordBytes + sizeof(Draw);
static_assert(kRowBytes % kPortAlignment == 0);

}  // namespace

StepInputs::StepInputs(Device& device, int64_t rows, int64_t tokens)
    : device_(device),
      rows_(rows),
      host_(DType::kUInt8, {rows * kRowBytes + std::max(rows, tokens) * kWordBytes}),
      device_memory_(device.allocate(static_cast<int64_t>(host_.bytes()))),
      stop_tokens_(rows),
      seen_(rows) {}

StepInputs::Parts StepInputs::parts_of(std::byte* start) const {
  auto* places = reinterpret_cast<int64_t*>(start);
  auto* draws = reinterpret_cast<Draw*>(places + 4 * rows_);
  return {places, places + 2 * rows_, draws, reinterpret_cast<int64_t*>(draws + rows_)};
}

void StepInputs::place(int64_t row, int slot, int64_t past, int64_t source) {
  const Parts parts = on_host();
  parts.places[2 * row] = parts.source_places[2 * row] = slot;
  parts.places[2 * row + 1] = past;
  parts.source_places[2 * row + 1] = past > 0 ? source : 0;
  parts.draws[row] = {};
  parts.tokens[row] = 0;
}

void* StepInputs::sent(List& list, std::span<const std::byte> contents) {
  if (contents.empty()) return nullptr;
  if (contents.size() > list.bytes)
    list = {device_.allocate(std::ssize(contents)), contents.size()};
  device_.copy(list.memory.get(), contents.data(), contents.size());
  return list.memory.get();
}

Draw& StepInputs::prepare_draws(int64_t row, const Turn& turn, int64_t vocabulary) {
  std::vector<std::byte> seen;
  if (turn.sampling.repetition_penalty != 1) {
    seen.resize(vocabulary);
    for (const int32_t token : turn.tokens) seen[token] = std::byte{1};
  }
  on_host().tokens[row] = turn.tokens.back();
  return on_host().draws[row] = {
             .sampling = turn.sampling,
             .seen = static_cast<uint8_t*>(sent(seen_[row], seen)),
             .stop_tokens = static_cast<const int32_t*>(
                 sent(stop_tokens_[row], std::as_bytes(std::span(turn.stop_tokens)))),
             .stop_count = static_cast<int32_t>(turn.stop_tokens.size())};
}

void StepInputs::upload(Executor& executor, int64_t tokens) {
  executor.copy(device_memory_.get(), host_.data(), rows_ * kRowBytes + tokens * kWordBytes);
}

}  // namespace reprise
