// Samples a token for each row, as sampling.h and token_rules.h define it, hands it to the host and
// the next step, and ends the loop if the row is finished.
//
// The blocks of a cluster take one row, and their warps take spans of its tokens in turn. Top-k and
// top-p need no sort: each is a threshold on the score, found three bits at a time.
#include "ops/device/cluster.cuh"
#include "ops/device/nvidia.cuh"
#include "ops/device/team.h"
#include "ops/primitives/control/device/conditional.cuh"
#include "ops/primitives/sample/device/sample_args.h"

namespace reprise {

template <class Config>
struct SampleTokens {
  using Args = SampleArgs;
  using Logit = Config::Logit;
  static constexpr int kVocabulary = Config::kVocabulary;
  static constexpr int kThreads = Config::kThreads;
  static constexpr int kMostBlocks = Config::kMostBlocks;  // of a cluster
  static constexpr int kMinBlocks = 2;

  static constexpr int kInFlight = 8;  // of a thread's loads
  static constexpr int kSpan = 32 * kInFlight;
  static_assert(kSpan <= kThreads);

  static RP_INLINE int blocks() { return kMostBlocks > 1 ? gridDim.x : 1; }
  static RP_INLINE bool owns(int token) { return token / kSpan % blocks() == blockIdx.x; }

  struct Best {
    float score = minus_infinity();
    int32_t token = kNoToken;
  };

  static RP_INLINE Best better(const Best& a, const Best& b) {
    const bool wins = (b.score > a.score) | ((b.score == a.score) & (b.token < a.token));
    return {wins ? b.score : a.score, wins ? b.token : a.token};
  }

  /// Ordered as the scores are.
  static RP_INLINE uint32_t key_of(float score) {
    const auto bits = bits_as<uint32_t>(score + 0.0F);
    return bits >> 31 ? ~bits : bits | 1U << 31;
  }

  class Team {
   public:
    RP_INLINE explicit Team(float* scores) : scores_(scores) {}

    /// Calls `visit(token, load(token))`, with many loads in flight.
    template <class Load, class Visit>
    static RP_INLINE void for_each_token(const Load& load, const Visit& visit) {
      constexpr int kWholeSpans = kVocabulary / kSpan;
#pragma unroll 1
      for (int span = threadIdx.x / 32 * blocks() + blockIdx.x; span < kWholeSpans;
           span += kThreads / 32 * blocks()) {
        const int first = span * kSpan + threadIdx.x % 32;
        decltype(load(0)) values[kInFlight];
#pragma unroll
        for (int i = 0; i < kInFlight; ++i) values[i] = load(first + 32 * i);
#pragma unroll
        for (int i = 0; i < kInFlight; ++i) visit(first + 32 * i, values[i]);
      }
      const int token = kWholeSpans * kSpan + threadIdx.x;
      if (token < kVocabulary && owns(token)) visit(token, load(token));
    }
    template <class T, class Visit>
    static RP_INLINE void for_each_of(const T* values, const Visit& visit) {
      for_each_token([&](int token) { return values[token]; },
                     [&](int token, T value) { visit(token, convert<float>(value)); });
    }

    /// Writes the scores, and gives this thread's best.
    template <class T>
    RP_INLINE Best score(const SampleRow& request, const T* logits) {
      struct Loaded {
        T logit;
        Seen seen;
      };
      const auto load = [&](int token) {
        return Loaded{logits[token], request.seen != nullptr ? request.seen[token] : Seen{}};
      };
      Best best;
      for_each_token(load, [&](int token, const Loaded& x) {
        const float score = score_of(convert<float>(x.logit), x.seen, request.sampling);
        scores_[token] = score;
        best = better(best, {score, token});
      });
      return best;
    }

    /// Writes the logits, with the rules' biases, to the scores. Gives this thread's best of the
    /// tokens that are forced. Each block goes through all the rules, so that none waits for
    /// another.
    RP_INLINE Best apply(const SampleRow& request, const Logit* logits, int32_t length) {
      for_each_of(logits, [&](int token, float logit) {
        scores_[token] = masked(request.rules, token, logit);
      });
      __syncthreads();
      Best forced;
      apply_rules(
          request.rules, request.sequence, length, threadIdx.x, kThreads,
          [&](int32_t token) {
            forced = better(forced, {forced_score(convert<float>(logits[token])), token});
          },
          [&](int32_t token, float bias) {
            if (owns(token)) atomicAdd(&scores_[token], bias);
          });
      return forced;
    }

    /// Gives every thread the merged values of all, the same to the bit.
    template <class T, class Merge>
    RP_INLINE T merged(T value, const Merge& merge) {
      value = merge_in_team<Nvidia, kThreads>(value, merge);
      if (blocks() > 1) {
        // Two sets, since a block may send its next value before the others have read this one.
        __shared__ __align__(16) char inboxes[2][kMostBlocks * sizeof(T)];
        T* inbox = reinterpret_cast<T*>(inboxes[merges_++ % 2]);
        if (threadIdx.x < blocks()) of_block(inbox[blockIdx.x], threadIdx.x) = value;
        publish_to_cluster();
        wait_for_cluster();
        value = inbox[0];
        for (int block = 1; block < blocks(); ++block) value = merge(value, inbox[block]);
      }
      return value;
    }

    /// The weights of the tokens whose keys are above each of the rising `bounds`.
    template <class Weigh>
    RP_INLINE Vector<float, 8> weights_above(const Vector<uint32_t, 8>& bounds,
                                             const Weigh& weigh) {
      Vector<float, 8> sums{};
      for_each_of(scores_, [&](int, float score) {
        if (key_of(score) <= bounds[0]) return;
        const float weight = weigh(score);
        sums = lanes<8>([&](int i) { return sums[i] + (key_of(score) > bounds[i] ? weight : 0); });
      });
      return merged(sums, [](const auto& a, const auto& b) {
        return lanes<8>([&](int i) { return a[i] + b[i]; });
      });
    }

    /// The least key above which the tokens weigh less than `limit`.
    template <class Weigh>
    RP_INLINE uint32_t threshold(float limit, const Weigh& weigh) {
      uint64_t least = 0;
#pragma unroll 1
      for (int shift = 30; shift >= 0; shift -= 3) {
        const auto bounds = lanes<8>([&](int digit) {
          return uint32_t(min(least + (uint64_t(digit + 1) << shift) - 1, uint64_t(~0U)));
        });
        const auto above = weights_above(bounds, weigh);
#pragma unroll
        for (int digit = 0; digit < 7; ++digit) least += uint64_t(above[digit] >= limit) << shift;
      }
      return least;
    }

    RP_INLINE int32_t sample(const Sampling& sampling, float highest, int64_t position) {
      constexpr float kNoiseRange = 26;  // a token that is further behind cannot win
      const auto probability = [=](float score) {
        return score == highest ? 1.0F : fn::exp(score - highest);
      };
      uint32_t least = key_of(minus_infinity()) + 1;
      if (sampling.top_k > 0 && sampling.top_k < kVocabulary)
        least = max(least, threshold(sampling.top_k, [](float) { return 1.0F; }));
      if (sampling.top_p < 1) {
        const float total = weights_above(lanes<8>([&](int) { return least - 1; }), probability)[0];
        least = max(least, threshold(sampling.top_p * total, probability));
      }
      least = max(least, key_of(min_p_bound(highest, sampling)));
      const uint64_t key = noise_key(sampling.seed, position);
      Best best;
      for_each_of(scores_, [&](int token, float score) {
        if (key_of(score) >= least && score >= highest - kNoiseRange)
          best = better(best, {score + gumbel_noise(key, token), token});
      });
      return merged(best, [](const Best& a, const Best& b) { return better(a, b); }).token;
    }

    /// As logprobs_of() gives them. Only one thread has a place for them.
    RP_INLINE void write_logprobs(const Logit* logits, int32_t token, int top, TokenScore* to) {
      const auto score = [](float logit) { return score_of(logit, 0, {}); };
      const auto next_after = [&](const Best& last) {
        Best best{minus_infinity(), kVocabulary};
        for_each_of(logits, [&](int other, float logit) {
          const Best own{score(logit), other};
          if (better(own, last).token != other) best = better(best, own);
        });
        return merged(best, [](const Best& a, const Best& b) { return better(a, b); });
      };
      Best ranked = next_after({-minus_infinity(), kNoToken});
      const float highest = ranked.score;
      const auto below = [=](float x) { return x == highest ? 0 : x - highest; };
      float total = 0;
      for_each_of(logits, [&](int, float logit) { total += fn::exp(below(score(logit))); });
      const float log_total = logf(merged(total, [](float a, float b) { return a + b; }));
      const auto write = [&](int place, int32_t of) {
        if (to == nullptr) return;
        const float own = score(convert<float>(logits[of]));
        to[place] = {of, highest == minus_infinity() ? highest : below(own) - log_total};
      };
      write(0, token);
#pragma unroll 1
      for (int rank = 1; rank <= top; ++rank) {
        if (rank > 1) ranked = next_after(ranked);
        write(rank, ranked.token);
      }
    }

   private:
    float* scores_;
    int merges_ = 0;
  };

  static RP_INLINE void run(const Args& args) {
    // Only the host and the samples write what is read before the wait, and no sample overlaps the
    // next.
    const int row = blockIdx.y;
    const SampleRow request = args.sample_rows[row];
    const bool has_stepped = args.logits != nullptr;
    const auto* logits = has_stepped
                             ? static_cast<const Logit*>(args.logits) + int64_t(row) * kVocabulary
                             : static_cast<const Logit*>(request.first_logits);
    const int64_t position = args.sequence_table[2 * row + 1] + has_stepped;
    const bool leads = blockIdx.x == 0 && threadIdx.x == 0;
    const bool watches = leads && row == 0;  // reads of the host's memory take turns, 0.7 µs each
    bool ends = request.sampled + 1 >= request.budget || (watches && *args.stop != 0);
    if (blocks() > 1) publish_to_cluster(), wait_for_cluster();  // each block has started, and read
    Nvidia::wait_for_inputs();
    if (request.budget == 0 || logits == nullptr) return;

    const bool has_faulted = watches && *args.status != 0;
    const bool has_rules = !is_empty(request.rules);
    float* scores = args.scores + int64_t(row) * kVocabulary;
    Team team(scores);
    Best best;
    if (has_rules) best = team.apply(request, logits, position);
    const bool is_forced = has_rules && __syncthreads_or(best.token != kNoToken);
    const bool greedy = is_forced || is_greedy(request.sampling);
    if (greedy && !has_rules && request.seen == nullptr) {
      team.for_each_of(logits,
                       [&](int token, float logit) { best = better(best, {logit, token}); });
    } else if (!is_forced) {
      best = has_rules ? team.score(request, scores) : team.score(request, logits);
    }
    best = team.merged(best, [](const Best& a, const Best& b) { return better(a, b); });
    const int32_t token = greedy || best.token == kNoToken
                              ? best.token
                              : team.sample(request.sampling, best.score, position);
    if (request.logprobs != nullptr && token != kNoToken) {
      TokenScore* to = request.logprobs + request.sampled * (1 + request.top_logprobs);
      team.write_logprobs(logits, token, request.top_logprobs, leads ? to : nullptr);
      __threadfence_system();  // the host fetches them once it sees the token
    }
    if (has_faulted) set_condition(args.condition, false);
    if (!leads || has_faulted) return;

    args.outbox[request.sampled * gridDim.y + row] = token;
    args.sample_rows[row].sampled = request.sampled + 1;
    args.tokens[row] = token;
    args.sequence_table[2 * row + 1] = position;
    if (has_rules) request.sequence[position] = token;
    if (request.seen != nullptr && token != kNoToken)
      request.seen[token] = generated_again(request.seen[token]);
    for (int index = 0; index < request.stop_count; ++index)
      ends |= token == request.stop_tokens[index];
    if (ends || token == kNoToken) set_condition(args.condition, false);
  }
};

}  // namespace reprise
