// All the time steps of an LSTM or a GRU, in one persistent kernel.
//
// A cluster takes kSamples of the batch in one direction. Each of its blocks owns kUnits of the
// hidden units, and keeps their recurrent weights in registers, as far as those reach. A team of
// kTeam lanes shares out one unit's dot products, and its lane s then finishes the sample s. It
// writes the new state into the shared memory of every block, which is the only exchange of a step.
#include "ops/device/cluster.cuh"
#include "ops/device/hopper.cuh"
#include "ops/device/nvidia.cuh"
#include "ops/device/team.h"
#include "ops/primitives/recurrent/device/cell.h"

namespace reprise {

template <class Config>
struct RecurrentLayer {
  // steps, batch, directions; x, with its step and sample strides; weights, bias, lengths; first_h
  // and first_c; y, last_h and last_c
  using Args = Config::Args;
  using Index = Config::Index;
  using Element = Config::Element;
  static constexpr auto kCell = Cell(Config::kCell);
  static constexpr int kHidden = Config::kHidden;
  static constexpr int kCluster = Config::kCluster;
  static constexpr int kUnits = Config::kUnits;
  static constexpr int kTeam = Config::kTeam;
  static constexpr int kSamples = Config::kSamples;
  static constexpr int kMostHeld = Config::kMostHeld;   // turns whose weights stay in registers
  static constexpr bool kReversed = Config::kReversed;  // the first direction
  static constexpr bool kWeightsAreConstant = Config::kWeightsAreConstant;

  static constexpr int kThreads = kUnits * kTeam;
  static constexpr int kMinBlocks = 1;
  static constexpr int kGates = gates_of(kCell);
  /// In each turn a lane takes four neighbouring elements of the state.
  static constexpr int kTurns = (kHidden + 4 * kTeam - 1) / (4 * kTeam);
  static constexpr int kHeld = kTurns < kMostHeld ? kTurns : kMostHeld;
  static constexpr int kPitch =
      (4 * kTeam * kTurns > kCluster * kUnits ? 4 * kTeam * kTurns : kCluster * kUnits + 3) / 4 * 4;
  static_assert(kThreads % 32 == 0 && kSamples <= kTeam && kCluster * kUnits >= kHidden);

  using States = float[kSamples][kPitch];
  using Gates = Vector<float, kGates>;

  /// Two buffers take turns. No block gets a whole exchange ahead, since it needs every team's
  /// part.
  class Exchange {
   public:
    RP_INLINE Exchange(States (&buffers)[2], uint64_t (&barriers)[2])
        : buffers_(buffers), full_{shared_address(barriers)} {
      for (int i = threadIdx.x; i < 2 * kSamples * kPitch; i += kThreads) buffers[0][0][i] = 0;
      if constexpr (kCluster > 1) {
        if (threadIdx.x < 2) full_[threadIdx.x].init(1);
        publish_to_cluster(), wait_for_cluster();
      }
      __syncthreads();
    }

    /// Every thread calls it. Gives the values of all units.
    RP_INLINE const States& share(int unit, float value) {
      const int lane = threadIdx.x % kTeam;
      States& buffer = buffers_[count_ % 2];
      if (unit >= kHidden) value = 0;
      if constexpr (kCluster > 1) {
        const Barrier full = full_[count_ % 2];
        if (threadIdx.x == 0) full.expect(kSamples * kCluster * kUnits * sizeof(float));
#pragma unroll
        for (int rank = 0; rank < kCluster; ++rank) {
          if (lane < kSamples) st_async(shared_address(&buffer[lane][unit]), full, rank, value);
        }
        full.wait(count_ / 2 % 2);
      } else {
        if (lane < kSamples) buffer[lane][unit] = value;
        __syncthreads();
      }
      ++count_;
      return buffer;
    }

   private:
    States (&buffers_)[2];
    Barrier full_;
    uint32_t count_ = 0;
  };

  /// One lane's share of a unit's weights.
  class Weights {
   public:
    RP_INLINE Weights(const Element* unit_row) : row_(unit_row) {
#pragma unroll
      for (int turn = 0; turn < kHeld; ++turn) {
#pragma unroll
        for (int gate = 0; gate < kGates; ++gate) held_[turn][gate] = load(turn, gate);
      }
    }

    /// Adds the products of the gates [kBegin, kEnd) with this lane's sample.
    template <int kBegin, int kEnd>
    RP_INLINE void multiply(const States& states, Gates& recalled) const {
      float sums[kSamples][kGates] = {};
      const auto take_turn = [&](int turn, const auto& weights_of) {
        const auto w = lanes<kEnd - kBegin>([&](int i) { return weights_of(kBegin + i); });
#pragma unroll
        for (int sample = 0; sample < kSamples; ++sample) {
          const auto h = load_vector<4>(&states[sample][k_of(turn)]);
#pragma unroll
          for (int i = 0; i < 4 * (kEnd - kBegin); ++i)
            sums[sample][kBegin + i / 4] += w[i / 4][i % 4] * h[i % 4];
        }
      };
#pragma unroll
      for (int turn = 0; turn < kHeld; ++turn)
        take_turn(turn, [&](int gate) { return held_[turn][gate]; });
#pragma unroll 2
      for (int turn = kHeld; turn < kTurns; ++turn)
        take_turn(turn, [&](int gate) { return load(turn, gate); });
#pragma unroll
      for (int sample = 0; sample < kSamples; ++sample) {
#pragma unroll
        for (int gate = kBegin; gate < kEnd; ++gate) {
          const float sum = sum_in_team<Nvidia, kTeam>(sums[sample][gate]);
          if (threadIdx.x % kTeam == sample) recalled[gate] += sum;
        }
      }
    }

   private:
    static RP_INLINE int k_of(int turn) { return 4 * (turn * kTeam + threadIdx.x % kTeam); }

    RP_INLINE Vector<float, 4> load(int turn, int gate) const {
      const Element* from = row_ + gate * kHidden * kHidden + k_of(turn);
      if constexpr (kHidden % 4 == 0) return load_lanes_if<Element, 4>(k_of(turn) < kHidden, from);
      return lanes<4>(
          [&](int i) { return k_of(turn) + i < kHidden ? convert<float>(from[i]) : 0; });
    }

    const Element* row_;
    Vector<float, 4> held_[kHeld][kGates];
  };

  static RP_INLINE void run(const Args& args) {
    __shared__ __align__(16) States buffers[2];
    __shared__ uint64_t barriers[2];
    Exchange exchange(buffers, barriers);
    const int direction = blockIdx.y;
    const int own_unit = blockIdx.x % kCluster * kUnits + threadIdx.x / kTeam;
    const Index own_sample = Index(blockIdx.x / kCluster) * kSamples + threadIdx.x % kTeam;
    // Spare units and samples repeat the last, and store nothing.
    const bool stores =
        threadIdx.x % kTeam < kSamples && own_unit < kHidden && own_sample < args.batch;
    const int unit = min(own_unit, kHidden - 1);
    const Index sample = min(own_sample, Index(args.batch - 1));
    const int first_gate = direction * kGates * kHidden + unit;
    const auto load_gates = [&](const Element* all) {
      return lanes<kGates>([&](int gate) { return all[first_gate + gate * kHidden]; });
    };
    const auto widened = [](const auto& gates) {
      return lanes<kGates>([&](int gate) { return convert<float>(gates[gate]); });
    };
    const auto time_of = [&](Index step) {
      return kReversed || direction == 1 ? args.steps - 1 - step : step;
    };
    const auto load_inputs = [&](Index step) {
      return load_gates(args.x + (time_of(step) * args.x_step + sample * args.x_sample));
    };

    if (!kWeightsAreConstant) wait_for_inputs();
    const Weights weights(args.weights + first_gate * kHidden);
    wait_for_inputs();
    const Gates bias = widened(load_gates(args.bias));
    const int64_t length = args.lengths[sample];
    const Index state = (direction * args.batch + sample) * kHidden + unit;
    float h = convert<float>(args.first_h[state]);
    float c = kCell == Cell::kLstm ? convert<float>(args.first_c[state]) : 0;
    auto next_inputs = load_inputs(0);

#pragma unroll 1
    for (Index step = 0; step < args.steps; ++step) {
      const Gates x = widened(next_inputs);
      next_inputs = load_inputs(min(step + 1, Index(args.steps - 1)));
      if (step + 1 == args.steps) let_next_kernel_start();
      Gates recalled = bias;
      weights.template multiply<0, kCell == Cell::kGru ? 2 : kGates>(exchange.share(own_unit, h),
                                                                     recalled);
      float next_h;
      float next_c = c;
      if constexpr (kCell == Cell::kLstm) {
        const auto gate = [&](int index) { return x[index] + recalled[index]; };
        next_c = fn::sigmoid(gate(2)) * c + fn::sigmoid(gate(0)) * fn::tanh(gate(3));
        next_h = fn::sigmoid(gate(1)) * fn::tanh(next_c);
      } else {
        const float update = fn::sigmoid(x[0] + recalled[0]);
        const float reset = fn::sigmoid(x[1] + recalled[1]);
        if constexpr (kCell == Cell::kGru) {
          weights.template multiply<2, 3>(exchange.share(own_unit, reset * h), recalled);
        } else {
          recalled[2] *= reset;
        }
        next_h = (1 - update) * fn::tanh(x[2] + recalled[2]) + update * h;
      }
      const bool is_active = time_of(step) < length;
      if (is_active) h = next_h, c = next_c;
      if (stores) {
        args.y[((time_of(step) * args.batch + sample) * args.directions + direction) * kHidden +
               unit] = convert<Element>(is_active ? h : 0.0F);
      }
    }
    if (stores) args.last_h[state] = convert<Element>(h);
    if (stores && kCell == Cell::kLstm) args.last_c[state] = convert<Element>(c);
    // A block must outlive its own stores to the others.
    if constexpr (kCluster > 1) publish_to_cluster(), wait_for_cluster();
  }
};

}  // namespace reprise
