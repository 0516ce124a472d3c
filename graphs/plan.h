#pragma once

#include "graphs/arena.h"
#include "ops/codegen/launch.h"

namespace reprise {

/// A plan's buffers at the sizes of one request.
struct Sizing {
  Dims symbols;
  Dims bytes, offsets;  // for each buffer; an offset is -1 outside the arena
  int64_t arena_bytes = 0;
};

/// A program at the sizes of one request, for one kind of device: launches, a place in the arena
/// for each temporary buffer, and the edges that those places call for. It holds no CUDA object.
struct Plan : Sizing {
  struct Node {
    int step;
    Launch launch;
    std::vector<int> after;  // earlier nodes that must end first
  };

  std::shared_ptr<const Program> program;
  Target target;
  std::vector<Buffer> buffers;  // the program's, then scratch
  std::vector<Node> nodes;
  std::vector<std::string> choices;  // the candidate that each step uses, on a GPU

  /// Set if the launches can run at other sizes too.
  struct Resizing {
    Guards guards;
    Shape bytes;                      // for each buffer
    std::vector<Lifetime> lifetimes;  // in the order of their offsets
  };
  std::optional<Resizing> resizing;

  /// For running the launches in their order at other sizes of the same variant, if they can be.
  std::optional<Sizing> resized(Symbols other) const;
  /// A measure of the work at those sizes: how much the program's steps write and read.
  double activation_bytes(Symbols other) const;
  std::vector<const KernelSource*> kernel_sources() const;
  /// Those that a launch reads.
  std::vector<ConstantPtr> constants() const;
};

/// Picks one of the candidates, which come best guess first.
using Chooser = std::function<size_t(const Problem&, std::span<const Candidate>)>;

Plan make_plan(std::shared_ptr<const Program> program, Dims symbols, const Target& target,
               const Chooser& choose);

/// Those that its arguments point into.
std::vector<int> buffers_of(const KernelLaunch& launch);

/// Equal for problems that one candidate would run equally fast.
std::string problem_key(const Step& step, Symbols symbols);
/// The sizes of a step, for people.
std::string describe_sizes(const Step& step, Symbols symbols);

}  // namespace reprise
