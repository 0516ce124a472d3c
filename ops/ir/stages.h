// A size that only the device can know ends a stage: the op list so far is run, the size is read
// back and bound as a new symbol, and the next stage goes on from there.
//
// Lowering stops at the first end that the request has not passed yet. To go on, it starts again
// and steps over the ends that have been passed. At each, the values that are still wanted turn
// into inputs, so nothing before them is live any more.
#pragma once

#include "ops/ir/builder.h"

namespace reprise {

using HostFunction = std::function<std::vector<Tensor>(const std::vector<Tensor>&)>;

/// How a stage hands over. Its outputs become the next stage's further inputs.
struct StageEnd {
  /// For each output, its place among the values that were wanted or held.
  std::vector<int> carried;
  /// The first outputs are read back. Each of their elements is a symbol: an integer as it is, and
  /// a float as the bits of a double.
  int read_count = 0;
  /// If set, it gets those outputs instead. Its results are further inputs too, and each of their
  /// dimensions is a symbol.
  HostFunction host_function;
};

class Stages {
 public:
  /// Thrown through the importers, to stop lowering.
  struct Ended {
    StageEnd end;
    std::vector<Value*> outputs;
  };

  /// While it lives, the values that `list` gives are carried across each end. That is for speed:
  /// any other value is computed again by each stage that reads it. The list may have nulls, and
  /// must not depend on how its values were lowered.
  class Holding {
   public:
    using List = std::function<std::vector<Value*>()>;
    Holding(Stages& stages, List list);
    Holding(const Holding&) = delete;
    Holding& operator=(const Holding&) = delete;
    ~Holding() { stages_.holders_.pop_back(); }

   private:
    Stages& stages_;
  };

  /// What a request has been through so far.
  struct Past {
    std::vector<const StageEnd*> ends;
    Dims data_sizes;
  };

  /// Without a past, no stage may end.
  Stages(Builder& builder, const std::vector<Dims>& input_shapes, const Past* past);

  bool may_end() const { return past_ != nullptr && b_.region == 0; }
  bool has_ended() const { return passed_ > 0; }
  bool is_carried(const Input& input) const { return input.port >= model_inputs_; }

  /// The elements of each value, as new symbols.
  std::vector<Shape> read_back(const std::vector<Value*>& values);
  struct HostResult {
    DType dtype;
    int rank;
  };
  /// The results of a function that the host runs for each request, on copies of the operands.
  std::vector<Value*> call_host(const std::vector<Value*>& operands,
                                const std::vector<HostResult>& results, HostFunction function);

 private:
  void end_stage(const std::vector<Value*>& wanted, HostFunction function);
  Size next_symbol();

  Builder& b_;
  const Past* past_;
  std::vector<Holding::List> holders_;
  int model_inputs_, next_port_;
  int first_symbol_ = 0;
  size_t passed_ = 0, data_sizes_used_ = 0;
};

}  // namespace reprise
