#include <algorithm>

#include "ops/primitives/cpu.h"
#include "ops/primitives/gemm/cpu_gemm.h"
#include "ops/primitives/map/lanes.h"
#include "ops/primitives/primitives.h"
#include "runtime/support/threads.h"

namespace reprise {
namespace {

void activate(Fn fn, float* values, int64_t count) {
  const void* argument = values;
  apply_to_lanes({fn, DType::kFloat32}, DType::kFloat32, {&argument, 1}, values, count);
}

/// Some samples of the batch in one direction. Their states are in `h` and `c`.
class Sweep {
 public:
  Sweep(const CpuCall& call, const Strided& weights, int64_t direction, int64_t first,
        int64_t count)
      : call_(call),
        cell_(call.as<Recurrent>().cell),
        hidden_(weights.columns()),
        width_(weights.shape[1]),
        direction_(direction),
        first_(first),
        count_(count),
        weights_(weights.as<float>() + direction * width_ * hidden_),
        bias_(width_),
        h_(count * hidden_),
        c_(count * hidden_),
        x_(count * width_),
        recalled_(count * width_) {
    read(Recurrent::kBias, direction * width_, bias_);
    read(Recurrent::kFirstH, state_offset(), h_);
    if (cell_ == Cell::kLstm) read(Recurrent::kFirstC, state_offset(), c_);
  }

  void run() {
    const Strided& x = call_.inputs[Recurrent::kX];
    const int64_t steps = x.shape[0];
    const std::vector<float> zeros(hidden_);
    for (int64_t step = 0; step < steps; ++step) {
      const int64_t time =
          call_.as<Recurrent>().reversed || direction_ == 1 ? steps - 1 - step : step;
      for (int64_t i = 0; i < count_; ++i) {
        read(Recurrent::kX, time * x.strides[0] + (first_ + i) * x.strides[1] + direction_ * width_,
             std::span(x_).subspan(i * width_, width_));
      }
      recall(h_, 0, cell_ == Cell::kGru ? 2 : gates_of(cell_));
      if (cell_ != Cell::kLstm) open_gru_gates();
      for (int64_t i = 0; i < count_; ++i) {
        const bool is_active = time < call_.inputs[Recurrent::kLengths].as<int64_t>()[first_ + i];
        if (is_active) cell_ == Cell::kLstm ? advance_lstm(i) : advance_gru(i);
        const int64_t row = (time * x.shape[1] + first_ + i) * call_.outputs[0].shape[2];
        write(0, (row + direction_) * hidden_,
              is_active ? std::span<const float>(h_).subspan(i * hidden_, hidden_) : zeros);
      }
    }
    write(1, state_offset(), h_);
    if (cell_ == Cell::kLstm) write(2, state_offset(), c_);
  }

 private:
  int64_t state_offset() const {
    return (direction_ * call_.inputs[Recurrent::kX].shape[1] + first_) * hidden_;
  }
  void read(int slot, int64_t offset, std::span<float> to) const {
    const Strided& from = call_.inputs[slot];
    load_lanes(from.dtype, from.data + offset * size_of(from.dtype), 1, to.data(), std::ssize(to));
  }
  void write(int slot, int64_t offset, std::span<const float> from) const {
    const Strided& to = call_.outputs[slot];
    store_lanes(DType::kFloat32, from.data(), to.dtype, to.data + offset * size_of(to.dtype),
                std::ssize(from));
  }

  /// The states' share of the gates [begin, end), with its bias.
  void recall(const std::vector<float>& states, int64_t begin, int64_t end) {
    multiply<float>({{states.data(), hidden_, 1},
                     {weights_ + begin * hidden_ * hidden_, hidden_, 1},
                     recalled_.data() + begin * hidden_,
                     width_,
                     count_,
                     (end - begin) * hidden_,
                     hidden_});
    for (int64_t i = 0; i < count_; ++i) {
      for (int64_t j = begin * hidden_; j < end * hidden_; ++j)
        recalled_[i * width_ + j] += bias_[j];
    }
  }

  /// Leaves the update gate and the hidden gate's sum in x_.
  void open_gru_gates() {
    for (int64_t i = 0; i < count_; ++i) {
      float* gates = &x_[i * width_];
      for (int64_t j = 0; j < 2 * hidden_; ++j) gates[j] += recalled_[i * width_ + j];
      activate(Fn::kSigmoid, gates, 2 * hidden_);
      for (int64_t j = 0; j < hidden_; ++j)
        c_[i * hidden_ + j] = gates[hidden_ + j] * h_[i * hidden_ + j];
    }
    if (cell_ == Cell::kGru) recall(c_, 2, 3);
    for (int64_t i = 0; i < count_; ++i) {
      for (int64_t at = i * width_ + 2 * hidden_; at < (i + 1) * width_; ++at)
        x_[at] += recalled_[at] * (cell_ == Cell::kGru ? 1 : x_[at - hidden_]);
    }
  }

  void advance_gru(int64_t i) {
    const float* update = &x_[i * width_];
    float* fresh = &x_[i * width_ + 2 * hidden_];
    float* h = &h_[i * hidden_];
    activate(Fn::kTanh, fresh, hidden_);
    for (int64_t j = 0; j < hidden_; ++j) h[j] = (1 - update[j]) * fresh[j] + update[j] * h[j];
  }

  void advance_lstm(int64_t i) {
    float* gates = &x_[i * width_];
    float* h = &h_[i * hidden_];
    float* c = &c_[i * hidden_];
    for (int64_t j = 0; j < width_; ++j) gates[j] += recalled_[i * width_ + j];
    activate(Fn::kSigmoid, gates, 3 * hidden_);
    activate(Fn::kTanh, gates + 3 * hidden_, hidden_);
    for (int64_t j = 0; j < hidden_; ++j)
      h[j] = c[j] = gates[2 * hidden_ + j] * c[j] + gates[j] * gates[3 * hidden_ + j];
    activate(Fn::kTanh, h, hidden_);
    for (int64_t j = 0; j < hidden_; ++j) h[j] *= gates[hidden_ + j];
  }

  const CpuCall& call_;
  Cell cell_;
  int64_t hidden_, width_, direction_, first_, count_;
  const float* weights_;
  std::vector<float> bias_, h_;
  std::vector<float> c_;  // a GRU keeps its reset state here
  std::vector<float> x_, recalled_;
};

}  // namespace

void recurrent_cpu(const CpuCall& call) {
  constexpr int64_t kSamples = 16;
  Tensor copy;
  const Strided weights = as_dense(call.inputs[Recurrent::kWeights], DType::kFloat32, copy);
  const int64_t batch = call.inputs[Recurrent::kX].shape[1];
  const int64_t parts = ceil_div(batch, kSamples);
  parallel_for(weights.shape[0] * parts, 1, [&](int64_t begin, int64_t end) {
    for (int64_t job = begin; job < end; ++job) {
      const int64_t first = job % parts * kSamples;
      Sweep(call, weights, job / parts, first, std::min(kSamples, batch - first)).run();
    }
  });
}

}  // namespace reprise
