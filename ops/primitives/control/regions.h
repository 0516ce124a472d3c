// Branches and loops that stay on the device.
//
// A region's ops lie in the same op list as all others, so the passes fuse them alike. They are
// told apart by what they read: an op is in the innermost region of its inputs. What reads nothing
// of a region therefore runs once, before it.
#pragma once

#include "ops/ir/builder.h"

namespace reprise {

/// `value`, such that what reads it runs only when the region does.
Value* capture(Builder& b, Value* value, int region);

using Branch = std::function<std::vector<Value*>()>;
/// Fails with kUnsupported unless the branches agree in their results' types.
std::vector<Value*> add_if(Builder& b, Value* condition, const Branch& then_branch,
                           const Branch& else_branch);

/// Gives the next states, and then the rows to stack.
using LoopBody =
    std::function<std::vector<Value*>(Value* iteration, const std::vector<Value*>& states)>;

/// A loop's body as a region. It has yet to be told when to stop.
struct Body {
  int region;
  Value* iteration;
  std::vector<Value*> states, next_states, rows;
};

/// Fails with kUnsupported if a state changes its type.
Body add_body(Builder& b, const std::vector<Value*>& first_states, const LoopBody& body);

struct LoopResults {
  Value* iterations;
  std::vector<Value*> states, stacks;
};

/// Runs the body at most `limit` times; with `has_condition`, also only while the first state is
/// true. The stacks must have the `capacity` for every iteration, or else 0, which keeps no rows.
/// One body may serve several loops, but only one of them in any stage.
LoopResults add_loop(Builder& b, const Body& body, Value* limit, bool has_condition,
                     const Size& capacity);
/// Runs the body `count` times, written out so often. The states may change their shapes.
LoopResults unroll(Builder& b, int64_t count, std::vector<Value*> states, const LoopBody& body);
/// Whether the model fixes a count of iterations at a few, and few loops around it multiply that.
bool is_worth_unrolling(const Builder& b, const Size& count);
/// Runs the body `count` times: written out if that is worth it, and else as a loop.
LoopResults repeat(Builder& b, const Size& count, const std::vector<Value*>& states,
                   const LoopBody& body);

/// For a body: entry `index` of the first axis of a table from outside. It must be in range.
Value* row_of(Builder& b, Value* table, Value* index);

/// The ops of each region, in order; 0 is outside all. An If or Loop lies in the region around it.
std::map<int, std::vector<const Op*>> ops_by_region(std::span<Value* const> outputs);

/// While it lives, the builder is inside one more iteration of a loop.
class Iteration {
 public:
  /// Fails with kUnsupported once a nest has been written out too often.
  Iteration(Builder& b, Value* number);
  Iteration(const Iteration&) = delete;
  Iteration& operator=(const Iteration&) = delete;
  ~Iteration() { b_.iterations.pop_back(); }

 private:
  Builder& b_;
};

}  // namespace reprise
