/* Text generation with Reprise. docs/generation.md is the guide.
 *
 * A generator holds a decoder and its KV cache. A sequence is a list of token ids that grows, by
 * rp_sequence_append or by a generation. All the generations in progress run as one batch.
 * Every call may come from any thread. */
#ifndef REPRISE_GENERATE_H
#define REPRISE_GENERATE_H

#include "reprise/reprise.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Generators ---- */

typedef struct rp_generator rp_generator;

/* `path` is a decoder's ONNX file or an exporter's folder. `options` may be NULL. Besides a
 * model's, it has these keys:
 *
 * max_sequences  how many sequences run at once. Further generations wait for their turn. By
 *                default only memory bounds it, or 8 for a decoder that runs step by step.
 * max_length     the most tokens in a sequence. The model's own limit caps it and is the default;
 *                where its files give none, that is 4096.
 * stepwise       true or false (default): run the file as it is written, one step at a time.
 * speculate      true (default) or false: guess tokens from the sequence's own n-grams.
 *
 * share_prefixes, true by default, lets sequences that begin alike share that part of the KV cache.
 * default_max_new_tokens limits a generation that sets no limit, and moves no forced end of text.
 */
RP_API rp_status rp_generator_load(const char* path, const rp_options* options,
                                   rp_generator** generator);
/* Sequences keep their generator alive, so the order of releases is free. */
RP_API void rp_generator_release(rp_generator* generator);

/* The generator's own models, for their inputs, device and counters. They are valid as long as its
 * handle, and must not be released. The encoder is NULL if there is none. */
RP_API rp_model* rp_generator_decoder(rp_generator* generator);
RP_API rp_model* rp_generator_encoder(rp_generator* generator);

RP_API size_t rp_generator_vocabulary_size(const rp_generator* generator);
RP_API size_t rp_generator_max_length(const rp_generator* generator);
/* The num_beams of the model's files, or 1. */
RP_API int32_t rp_generator_num_beams(const rp_generator* generator);
/* 1 if the KV cache is written in place by one graph, 0 if the decoder runs step by step. */
RP_API int rp_generator_is_in_place(const rp_generator* generator);
/* The paged KV cache's size, and the part that the running sequences held in their latest round of
 * steps. Both are 0 if the decoder runs step by step. */
RP_API size_t rp_generator_kv_cache_bytes(const rp_generator* generator);
RP_API size_t rp_generator_kv_cache_used_bytes(const rp_generator* generator);

/* ---- Sequences ---- */

typedef struct rp_sequence rp_sequence;

/* An empty sequence. If the model has an encoder, this runs it on `encoder_inputs`, a batch of one,
 * whose attention_mask may be left out. Otherwise the count is 0. */
RP_API rp_status rp_sequence_create(rp_generator* generator, const rp_tensor* encoder_inputs,
                                    size_t input_count, rp_sequence** sequence);
/* A sequence with the same tokens and encoder's results. The two share their KV cache, but a
 * recurrent state only if they go on together. */
RP_API rp_status rp_sequence_fork(const rp_sequence* sequence, rp_sequence** fork);
/* Cancels a generation in progress. None of its callbacks starts after this returns. */
RP_API void rp_sequence_release(rp_sequence* sequence);

/* These two compute nothing. They fail while the sequence is generating, and a failure changes
 * nothing. An id out of range or a prompt that does not fit is RP_BAD_REQUEST. */
RP_API rp_status rp_sequence_append(rp_sequence* sequence, const int32_t* tokens, size_t count);
RP_API rp_status rp_sequence_truncate(rp_sequence* sequence, size_t length);

/* For an empty sequence of a multilingual Whisper, in place of a prompt. The language is a code or
 * a name, such as "fr" or "french", and the task is "transcribe" or "translate". NULL leaves one as
 * it is: at first, what the model's files say, and else to detect the language and transcribe. */
RP_API rp_status rp_sequence_set_task(rp_sequence* sequence, const char* language,
                                      const char* task);

/* Returns the sequence's length, and copies its first tokens, at most `capacity` of them. */
RP_API size_t rp_sequence_tokens(const rp_sequence* sequence, int32_t* tokens, size_t capacity);

/* ---- Generating ---- */

/* Callbacks run one at a time, on the generator's thread or on one that is in rp_sequence_generate,
 * and hold up the whole batch while they do. They may make any call but those that wait:
 * rp_sequence_generate, rp_sequence_wait and rp_generator_step. */
typedef void (*rp_token_callback)(rp_sequence* sequence, int32_t token, void* user);
/* A generation's last callback. After a failure, rp_last_error() has the cause. */
typedef void (*rp_finish_callback)(rp_sequence* sequence, rp_status status, void* user);

typedef struct rp_token_score {
  int32_t token;
  float score;
} rp_token_score;
/* Comes before each token is sampled, with all bits set. Clearing bit t % 32 of word t / 32 bans
 * the token t. A token that the model's rules force comes all the same. */
typedef void (*rp_mask_callback)(rp_sequence* sequence, uint32_t* mask, size_t words, void* user);
/* Comes before each on_token, with log-probabilities of the model's own logits: first the sampled
 * token's, then those of the top_logprobs likeliest in order. */
typedef void (*rp_logprobs_callback)(rp_sequence* sequence, const rp_token_score* logprobs,
                                     size_t count, void* user);

/* Start from RP_GENERATION_DEFAULTS. Later versions add fields only at the end. */
typedef struct rp_generation {
  size_t struct_size;
  int64_t max_new_tokens;
  float temperature;          /* 0 is greedy */
  int32_t top_k;              /* 0 keeps every token */
  float top_p;                /* 1 keeps every token */
  float repetition_penalty;   /* 1 is none */
  uint64_t seed;              /* equal seeds sample equal tokens from equal logits */
  const int32_t* stop_tokens; /* each ends the generation, as its last token */
  size_t stop_token_count;
  int ignore_eos;               /* if not 0, the model's end-of-text tokens do not end it */
  rp_token_callback on_token;   /* may be NULL */
  rp_finish_callback on_finish; /* may be NULL */
  void* user;
  float min_p;             /* keeps tokens at least this many times as likely as the likeliest */
  float presence_penalty;  /* comes off the logit of each token that has been generated */
  float frequency_penalty; /* likewise, once for each time */
  /* Above 1, tokens come only when the search ends. 0 is the model's own, but 1 with a temperature
   * or with any callback other than on_finish. */
  int32_t num_beams;
  const rp_token_score* logit_bias; /* each score is added to its token's logit */
  size_t logit_bias_count;
  rp_mask_callback on_mask;         /* may be NULL */
  rp_logprobs_callback on_logprobs; /* may be NULL */
  int32_t top_logprobs;
} rp_generation;

/* Greedy, until the end of the text or of the room. */
#define RP_GENERATION_DEFAULTS \
  {sizeof(rp_generation),      \
   INT64_MAX,                  \
   0.0F,                       \
   0,                          \
   1.0F,                       \
   1.0F,                       \
   0,                          \
   NULL,                       \
   0,                          \
   0,                          \
   NULL,                       \
   NULL,                       \
   NULL,                       \
   0.0F,                       \
   0.0F,                       \
   0.0F,                       \
   0,                          \
   NULL,                       \
   0,                          \
   NULL,                       \
   NULL,                       \
   0}

/* Sets the temperature, top_k, top_p, min_p and repetition_penalty to those of the model's files.
 * The first four are greedy unless those say do_sample. */
RP_API rp_status rp_generator_sampling(const rp_generator* generator, rp_generation* generation);

/* Joins the batch and returns at once. `generation` is copied, with its lists. The model's
 * rules on which tokens may come always hold. An empty sequence of an encoder-decoder model is
 * first given the model's start tokens, which count as its prompt. */
RP_API rp_status rp_sequence_start(rp_sequence* sequence, const rp_generation* generation);
/* The status of the latest generation, once it has ended. The sequence keeps the tokens that it
 * made, and can be continued, whatever the status. */
RP_API rp_status rp_sequence_wait(rp_sequence* sequence);
/* Starts and waits. */
RP_API rp_status rp_sequence_generate(rp_sequence* sequence, const rp_generation* generation);
/* The generation in progress gains no more tokens, and ends with RP_CANCELLED. */
RP_API void rp_sequence_cancel(rp_sequence* sequence);

typedef enum rp_finish {
  RP_FINISH_NONE = 0, /* it is generating, or never has */
  RP_FINISH_STOP_TOKEN = 1,
  RP_FINISH_MAX_NEW_TOKENS = 2,
  RP_FINISH_MAX_LENGTH = 3,
  RP_FINISH_CANCELLED = 4,
  RP_FINISH_FAILED = 5
} rp_finish;

/* Why the latest generation ended. */
RP_API rp_finish rp_sequence_finish(const rp_sequence* sequence);

/* For callers with a sampler of their own. Runs the tokens appended since each sequence last ran,
 * as one batch, and writes the logits of each one's next token, with no rule applied: a row of the
 * vocabulary's size for each sequence, into host memory with room for `capacity` floats. */
RP_API rp_status rp_generator_step(rp_generator* generator, rp_sequence* const* sequences,
                                   size_t sequence_count, float* logits, size_t capacity);

#ifdef __cplusplus
}
#endif

#endif /* REPRISE_GENERATE_H */
