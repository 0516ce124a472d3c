// Linear attention. The columns of a state do not meet, so a team keeps a few of them in its
// registers through all the tokens, each thread some of their rows.
#include "ops/device/nvidia.cuh"
#include "ops/device/team.h"

namespace reprise {

template <class Config>
struct DeltaRule {
  using Args = Config::Args;  // sequences, tokens, out, last_state
  using Index = Config::Index;
  using Queries = Config::Queries;  // the formulas that read them
  using Keys = Config::Keys;
  using Decays = Config::Decays;
  using Values = Config::Values;
  using Betas = Config::Betas;
  using State = Config::State;
  static constexpr int kThreads = Config::kThreads;
  static constexpr int kTeam = Config::kTeam;
  static constexpr int kHeads = Config::kHeads;
  static constexpr int kGroupSize = Config::kGroupSize;  // the queries of one head
  static constexpr int kK = Config::kK;
  static constexpr int kV = Config::kV;
  static constexpr bool kCorrects = Config::kCorrects;

  static constexpr int kRun = Keys::kWidth;  // neighbouring rows
  static constexpr int kRows = (kK + kTeam * kRun - 1) / (kTeam * kRun) * kRun;
  static constexpr int kWidth = Values::kWidth;
  using Column = Vector<float, kRows>;
  using Row = Vector<float, kWidth>;

  static RP_INLINE Index k_of(int i) {
    return (i / kRun * kTeam + threadIdx.x % kTeam) * kRun + i % kRun;
  }
  static RP_INLINE bool exists(int i) { return kRows * kTeam == kK || k_of(i) < kK; }

  template <class F>
  static RP_INLINE Column load_column(const Args& args, Index row) {
    Column column{};
#pragma unroll
    for (int i = 0; i < kRows; i += kRun) {
      if (!exists(i)) continue;
      const auto run = evaluate<F>(args, row, k_of(i));
#pragma unroll
      for (int j = 0; j < kRun; ++j) column[i + j] = run[j];
    }
    return column;
  }

  struct Token {
    Column key, decay, queries[kGroupSize];
    Row value, beta;

    RP_INLINE Token(const Args& args, Index head, Index token, Index column)
        : key(load_column<Keys>(args, head * args.tokens + token)),
          decay(load_column<Decays>(args, head * args.tokens + token)),
          value(evaluate<Values>(args, head * args.tokens + token, column)),
          beta(evaluate<Betas>(args, head * args.tokens + token, column)) {
#pragma unroll
      for (int own = 0; own < kGroupSize; ++own)
        queries[own] = load_column<Queries>(args, (head * kGroupSize + own) * args.tokens + token);
    }
  };

  static RP_INLINE Row read(const Column& weights, const Row (&state)[kRows]) {
    return lanes<kWidth>([&](int v) {
      float sum = 0;
#pragma unroll
      for (int i = 0; i < kRows; ++i) sum += exists(i) ? weights[i] * state[i][v] : 0;
      return sum_in_team<Nvidia, kTeam>(sum);
    });
  }

  static RP_INLINE void run(const Args& args) {
    // Teams past the end repeat the last one's work, since a warp shuffles as a whole.
    const Index teams = args.sequences * kHeads * (kV / kWidth);
    const Index team = Index(blockIdx.x) * (kThreads / kTeam) + threadIdx.x / kTeam;
    const Index head = min(team, teams - 1) / (kV / kWidth);  // counted across the batch
    const Index column = min(team, teams - 1) % (kV / kWidth) * kWidth;
    Nvidia::wait_for_inputs();

    Row state[kRows];
#pragma unroll
    for (int i = 0; i < kRows; ++i)
      state[i] = exists(i) ? evaluate<State>(args, head * kK + k_of(i), column) : Row{};
    Token next(args, head, 0, column);
    for (Index token = 0; token < args.tokens; ++token) {
      const Token now = next;
      next = Token(args, head, min(token + 1, args.tokens - 1), column);
#pragma unroll
      for (int i = 0; i < kRows; ++i)
        state[i] = lanes<kWidth>([&](int v) { return state[i][v] * now.decay[i]; });
      Row written = now.value;
      if constexpr (kCorrects) {
        const Row known = read(now.key, state);
        written = lanes<kWidth>([&](int v) { return (now.value[v] - known[v]) * now.beta[v]; });
      }
#pragma unroll
      for (int i = 0; i < kRows; ++i)
        state[i] = lanes<kWidth>([&](int v) { return state[i][v] + now.key[i] * written[v]; });
      const Index first =
          ((head / kHeads * args.tokens + token) * kHeads + head % kHeads) * kGroupSize;
#pragma unroll
      for (int own = 0; own < kGroupSize; ++own) {
        const Row y = read(now.queries[own], state);
        if (team < teams && threadIdx.x % kTeam == 0)
          store_vector(args.out + (first + own) * kV + column, y);
      }
    }
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      if (team < teams && exists(i))
        store_vector(args.last_state + (head * kK + k_of(i)) * kV + column, state[i]);
    }
  }
};

}  // namespace reprise
