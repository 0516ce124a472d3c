#include "reprise/generate.h"

#include <algorithm>
#include <cstring>

#include "api/boundary.h"
#include "engine/generation/generator.h"

using namespace reprise;
using api::given;
using api::guarded;

static_assert(static_cast<int>(Finish::kFailed) == RP_FINISH_FAILED);
static_assert(sizeof(TokenScore) == sizeof(rp_token_score));

struct rp_generator {
  std::shared_ptr<Generator> generator;
  std::unique_ptr<rp_model> decoder, encoder;
};

struct rp_sequence {
  std::shared_ptr<Generator> generator;
  std::shared_ptr<TokenSequence> sequence;

  Scheduler& scheduler() const { return generator->scheduler(); }
};

namespace {

template <class T>
std::span<T> given_array(T* items, size_t count, const char* name) {
  return count > 0 ? std::span(&given(items, name), count) : std::span<T>();
}

/// A program that was built with an earlier header has only the first fields.
rp_generation whole(const rp_generation* generation) {
  const size_t size = given(generation, "generation").struct_size;
  require(size == sizeof(rp_generation) || size == offsetof(rp_generation, min_p),
          Status::kInvalidArgument,
          "the generation's struct_size is {}, but this version of the library takes {}", size,
          sizeof(rp_generation));
  rp_generation all = RP_GENERATION_DEFAULTS;
  std::memcpy(&all, generation, size);
  return all;
}

Generation generation_for(rp_sequence* sequence, const rp_generation* pointer) {
  const rp_generation asked = whole(pointer);
  const auto stops = given_array(asked.stop_tokens, asked.stop_token_count, "stop_tokens");
  Generation generation{
      .sampling = {asked.temperature, asked.top_k, asked.top_p, asked.repetition_penalty,
                   asked.seed, asked.min_p, asked.presence_penalty, asked.frequency_penalty},
      .max_new_tokens = asked.max_new_tokens,
      .stop_tokens = {stops.begin(), stops.end()},
      .ignores_eos = asked.ignore_eos != 0,
      .num_beams = asked.num_beams,
      .top_logprobs = asked.top_logprobs};
  for (const auto [token, bias] :
       given_array(asked.logit_bias, asked.logit_bias_count, "logit_bias"))
    generation.logit_bias.push_back({token, bias});
  if (asked.on_mask != nullptr) {
    generation.on_mask = [=](std::span<uint32_t> mask) {
      asked.on_mask(sequence, mask.data(), mask.size(), asked.user);
    };
  }
  if (asked.on_logprobs != nullptr) {
    generation.on_logprobs = [=](std::span<const TokenScore> logprobs) {
      asked.on_logprobs(sequence, reinterpret_cast<const rp_token_score*>(logprobs.data()),
                        logprobs.size(), asked.user);
    };
  }
  if (asked.on_token != nullptr)
    generation.on_token = [=](int32_t token) { asked.on_token(sequence, token, asked.user); };
  if (asked.on_finish != nullptr) {
    generation.on_finish = [=](const std::exception_ptr& failure) {
      const rp_status status = failure ? guarded([&] { std::rethrow_exception(failure); }) : RP_OK;
      asked.on_finish(sequence, status, asked.user);
    };
  }
  return generation;
}

}  // namespace

rp_status rp_generator_load(const char* path, const rp_options* options, rp_generator** generator) {
  return guarded([&] {
    given(generator, "generator") = nullptr;
    const auto loaded = std::make_shared<Generator>(
        &given(path, "path"), options != nullptr ? options->options : Options());
    const std::shared_ptr<Model>& encoder = loaded->encoder_model();
    *generator = new rp_generator{loaded, api::make_handle(loaded->decoder_model()),
                                  encoder ? api::make_handle(encoder) : nullptr};
  });
}

void rp_generator_release(rp_generator* generator) { delete generator; }

rp_model* rp_generator_decoder(rp_generator* generator) {
  return generator != nullptr ? generator->decoder.get() : nullptr;
}
rp_model* rp_generator_encoder(rp_generator* generator) {
  return generator != nullptr ? generator->encoder.get() : nullptr;
}

size_t rp_generator_vocabulary_size(const rp_generator* generator) {
  return generator != nullptr ? generator->generator->scheduler().rules().vocabulary : 0;
}
size_t rp_generator_max_length(const rp_generator* generator) {
  return generator != nullptr ? generator->generator->scheduler().rules().max_length : 0;
}
int32_t rp_generator_num_beams(const rp_generator* generator) {
  return generator != nullptr ? generator->generator->scheduler().rules().config.beams.count : 0;
}
int rp_generator_is_in_place(const rp_generator* generator) {
  return generator != nullptr && generator->generator->is_in_place() ? 1 : 0;
}
size_t rp_generator_kv_cache_bytes(const rp_generator* generator) {
  return generator != nullptr ? generator->generator->scheduler().kv_cache_use().allocated_bytes
                              : 0;
}
size_t rp_generator_kv_cache_used_bytes(const rp_generator* generator) {
  return generator != nullptr ? generator->generator->scheduler().kv_cache_use().used_bytes : 0;
}

rp_status rp_generator_sampling(const rp_generator* generator, rp_generation* generation) {
  return guarded([&] {
    const Sampling& own =
        given(generator, "generator").generator->scheduler().rules().config.sampling;
    if (whole(generation).struct_size > offsetof(rp_generation, min_p))
      generation->min_p = own.min_p;
    generation->temperature = own.temperature;
    generation->top_k = own.top_k;
    generation->top_p = own.top_p;
    generation->repetition_penalty = own.repetition_penalty;
  });
}

rp_status rp_sequence_create(rp_generator* generator, const rp_tensor* encoder_inputs,
                             size_t input_count, rp_sequence** sequence) {
  return guarded([&] {
    given(sequence, "sequence") = nullptr;
    const std::shared_ptr<Generator>& owner = given(generator, "generator").generator;
    std::vector<InputView> views;
    api::view_inputs(encoder_inputs, input_count, views);
    *sequence = new rp_sequence{owner, owner->make_sequence(views)};
  });
}

rp_status rp_sequence_fork(const rp_sequence* sequence, rp_sequence** fork) {
  return guarded([&] {
    given(fork, "fork") = nullptr;
    const rp_sequence& parent = given(sequence, "sequence");
    *fork = new rp_sequence{parent.generator, parent.scheduler().fork(*parent.sequence)};
  });
}

void rp_sequence_release(rp_sequence* sequence) {
  if (sequence != nullptr) guarded([&] { sequence->scheduler().abandon(*sequence->sequence); });
  delete sequence;
}

rp_status rp_sequence_append(rp_sequence* sequence, const int32_t* tokens, size_t count) {
  return guarded([&] {
    given(sequence, "sequence")
        .scheduler()
        .append(*sequence->sequence, given_array(tokens, count, "tokens"));
  });
}

rp_status rp_sequence_truncate(rp_sequence* sequence, size_t length) {
  return guarded(
      [&] { given(sequence, "sequence").scheduler().truncate(*sequence->sequence, length); });
}

rp_status rp_sequence_set_task(rp_sequence* sequence, const char* language, const char* task) {
  return guarded([&] {
    const SpeechTask speech{language != nullptr ? language : "", task != nullptr ? task : ""};
    given(sequence, "sequence").scheduler().set_speech_task(*sequence->sequence, speech);
  });
}

size_t rp_sequence_tokens(const rp_sequence* sequence, int32_t* tokens, size_t capacity) {
  std::vector<int32_t> all;
  guarded([&] { all = given(sequence, "sequence").scheduler().tokens(*sequence->sequence); });
  if (tokens != nullptr) std::copy_n(all.begin(), std::min(capacity, all.size()), tokens);
  return all.size();
}

rp_status rp_sequence_start(rp_sequence* sequence, const rp_generation* generation) {
  return guarded([&] {
    const rp_sequence kept = given(sequence, "sequence");  // a callback may release the handle
    kept.scheduler().start(kept.sequence, generation_for(sequence, generation));
  });
}

rp_status rp_sequence_wait(rp_sequence* sequence) {
  return guarded([&] {
    const rp_sequence kept = given(sequence, "sequence");
    kept.scheduler().wait(*kept.sequence);
  });
}

rp_status rp_sequence_generate(rp_sequence* sequence, const rp_generation* generation) {
  return guarded([&] {
    const rp_sequence kept = given(sequence, "sequence");
    kept.scheduler().generate(kept.sequence, generation_for(sequence, generation));
  });
}

void rp_sequence_cancel(rp_sequence* sequence) {
  if (sequence != nullptr) guarded([&] { sequence->scheduler().cancel(*sequence->sequence); });
}

rp_finish rp_sequence_finish(const rp_sequence* sequence) {
  if (sequence == nullptr) return RP_FINISH_NONE;
  return static_cast<rp_finish>(sequence->scheduler().finish(*sequence->sequence));
}

rp_status rp_generator_step(rp_generator* generator, rp_sequence* const* sequences,
                            size_t sequence_count, float* logits, size_t capacity) {
  return guarded([&] {
    const std::shared_ptr<Generator>& owner = given(generator, "generator").generator;
    std::vector<TokenSequence*> batch;
    for (const rp_sequence* sequence : given_array(sequences, sequence_count, "sequences")) {
      require(given(sequence, "sequences").generator == owner, Status::kInvalidArgument,
              "sequence {} belongs to another generator", batch.size());
      batch.push_back(sequence->sequence.get());
    }
    owner->scheduler().logits(batch, given_array(logits, capacity, "logits"));
  });
}
