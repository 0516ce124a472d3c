#include <algorithm>
#include <bit>

#include "engine/generation/in_place/in_place.h"
#include "ops/primitives/cpu.h"
#include "runtime/support/log.h"

namespace reprise {

int64_t InPlace::most_at_once(int64_t past, int64_t chunk) const {
  return std::min(decoders_.most_tokens(past, chunk), max_length_);
}

bool InPlace::awaits_decode(const Row& row) {
  return row.missing() == 1 && decode_graphs_.reach(row.past(), row.source, 1) > 0;
}

std::vector<Row*> InPlace::prefill(Rows& rows, int64_t chunk, int64_t budget) {
  std::vector<Row*> ready;
  size_t filled = 0;
  for (size_t index = 0; index < rows.size(); ++index) {
    Row& row = rows[index];
    if (!awaits_decode(row)) {
      if (budget <= 0) continue;
      match(row);  // an earlier row may just have computed its prefix
    }
    if (!admit(rows, index)) break;
    if (!awaits_decode(row)) {
      if (filled == prefill_logits_.size())
        prefill_logits_.push_back(residency_.pool->allocate(logits_bytes_));
      std::byte* logits = prefill_logits_[filled++].get();
      const int64_t before = row.past();
      try {
        do {
          feed(row, std::min(row.missing(), most_at_once(row.past(), chunk)), logits);
        } while (row.missing() > 0 && row.past() - before < budget);
      } catch (const Error& error) {
        throw JobError(index, error);
      }
      budget -= row.past() - before;
      commit(row);
      if (row.missing() > 0) continue;
    }
    ready.push_back(&row);
  }
  return ready;
}

void InPlace::feed(Row& row, int64_t count, std::byte* logits) {
  const Feed alone{&row};
  const DecoderSizes sizes{row.past(), count, row.source};
  if (count == 1 && decode_graphs_.reach(sizes.past, sizes.source, 1) > 0) {
    const DecodeGraphs::Step step = step_for({&alone, 1}, 1);
    ++model_->replays;
    step.executable.run(step.inputs.place({&alone, 1}, 1, step.logits));
    residency_.device.copy(logits, step.logits, logits_bytes_);
  } else {
    if (count == 1 && sizes.past > 1 && !std::exchange(has_left_reach_, true)) {
      log(LogLevel::kInfo,
          "steps at a length such as {} are slower, because the model treats it apart", sizes.past);
    }
    if (!prefill_inputs_ || !prefill_inputs_->has_room_for(sizes)) {
      const auto ample = [](int64_t size) {
        return static_cast<int64_t>(std::bit_ceil(std::max<uint64_t>(size, 512)));
      };
      prefill_inputs_.emplace(residency_, state_layouts(decoders_.main).size(), 1,
                              DecoderSizes{ample(sizes.past), ample(count), ample(sizes.source)});
    }
    PrefillGraphs& graphs = graphs_for(sizes.past);
    Io io = prefill_inputs_->place({&alone, 1}, count, logits);
    if (sizes.past == 0 && graphs.decoder.ports.encoder_states)
      io.ports.inputs[kStatesInput] = states_on_device(graphs.decoder, row.encoded->states);
    const Executable& executable = graphs.ready_for(sizes);
    ++graphs.decoder.model->replays;
    executable.run(io);
  }
  row.computed = row.start + sizes.past + count;
  row.logits = logits;
}

void* InPlace::states_on_device(const Decoder& decoder, const Tensor& states) {
  const Port& port = decoder.model->file().inputs[decoder.ports.encoder_states.value_or(0)];
  require(states.shape().back() == port.dims.value_or(Dims{0}).back(), Status::kInvalidModel,
          "the encoder gives {}, which does not suit the decoder's '{}'", states.shape(),
          port.name);
  Tensor copy;
  const Strided given = as_dense(Strided::of(states), port.dtype.value_or(states.dtype()), copy);
  const int64_t bytes = given.count() * size_of(given.dtype);
  if (bytes > encoder_states_bytes_) {
    encoder_states_ = residency_.pool->allocate(bytes);
    encoder_states_bytes_ = bytes;
  }
  residency_.device.copy(encoder_states_.get(), given.data, bytes);
  return encoder_states_.get();
}

}  // namespace reprise
