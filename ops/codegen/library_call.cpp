#include "ops/codegen/library_call.h"

#include <algorithm>

#include "ops/primitives/map/cuda.h"

namespace reprise {
namespace {

bool is_bias(const Operand& x) {
  return x.stride(-1) == 1 && x.merged_stride(0, x.rank() - 1) == 0;
}

/// The only term that reads `term`, if there is just one read.
std::optional<int> sole_reader(const Formula& formula, int term) {
  std::optional<int> reader;
  for (int index = term + 1; index < std::ssize(formula.terms); ++index) {
    for (const int argument : formula.terms[index].arguments) {
      if (argument != term) continue;
      if (reader) return std::nullopt;
      reader = index;
    }
  }
  return reader;
}

/// `so_far` followed by the step `term` from `previous`, if that is still a library's epilogue.
std::optional<LibraryEpilogue> extended(const Problem& problem, const Formula& formula,
                                        const Formula::Term& term, int previous,
                                        LibraryEpilogue so_far) {
  if (so_far.relu || term.arguments.size() != 2) return std::nullopt;
  const Formula::Term& other = formula.terms[term.arguments[term.arguments[0] == previous ? 1 : 0]];
  if (term.fn == Fn::kMax && other.fn == Fn::kLiteral && other.real == 0) {
    so_far.relu = true;
    return so_far;
  }
  if (term.fn != Fn::kAdd || other.fn != Fn::kInput) return std::nullopt;
  const Operand& x = problem.step.inputs[other.integer];
  Address& slot = is_bias(x) ? so_far.bias : so_far.residual;
  if (is_given(slot) || x.offset != 0 || !(is_bias(x) || x.is_dense())) return std::nullopt;
  slot = problem.address(x);
  return so_far;
}

/// The formula with `done`, and all that only it needed, replaced by a read of input `slot`.
Formula rest_after(const Formula& formula, int done, int64_t slot) {
  std::vector<bool> needed(formula.terms.size());
  needed.back() = true;
  for (auto index = std::ssize(needed); index-- > 0;) {
    if (!needed[index] || index == done) continue;
    for (const int argument : formula.terms[index].arguments) needed[argument] = true;
  }
  Formula rest;
  std::vector<int> moved(needed.size());
  for (int index = 0; index < std::ssize(needed); ++index) {
    if (!needed[index]) continue;
    Formula::Term term = formula.terms[index];
    if (index == done) term = {Token{Fn::kInput, term.dtype, slot}, {}};
    for (int& argument : term.arguments) argument = moved[argument];
    moved[index] = static_cast<int>(rest.terms.size());
    rest.terms.push_back(term);
  }
  return rest;
}

}  // namespace

Workspace workspace_for(const Problem& problem, const Size& operand_elements) {
  constexpr int64_t kBytesForElement = 16;
  constexpr int64_t kGrain = 256 << 10;
  constexpr int64_t kMostBytes = 32 << 20;
  const int64_t bytes =
      std::min(round_up(problem.estimate(operand_elements) * kBytesForElement, kGrain), kMostBytes);
  return {problem.address(problem.scratch({DType::kUInt8, {bytes}})), bytes};
}

bool fills_buffer(const Problem& problem, const Operand& x) {
  return problem.guards.equal(product(x.shape), product(problem.buffers[x.buffer].type.shape));
}

std::vector<Launch> call_library(const Problem& problem, const LibraryFuses& fuses,
                                 const LibraryCall& call) {
  const Formula& formula = *epilogue_of(problem.step.attributes);
  int done = static_cast<int>(std::ranges::find(formula.terms, Fn::kCore, &Token::fn) -
                              formula.terms.begin());
  LibraryEpilogue fused;
  LibraryEpilogue trial;
  for (int at = done; const std::optional<int> next = sole_reader(formula, at); at = *next) {
    const std::optional<LibraryEpilogue> longer =
        extended(problem, formula, formula.terms[*next], at, trial);
    if (!longer) break;
    trial = *longer;
    if (!fuses(trial)) continue;
    fused = trial;
    done = *next;
  }

  const Operand& out = problem.step.outputs[0];
  if (done + 1 == std::ssize(formula.terms) && fills_buffer(problem, out))
    return {call(problem.address(out), fused)};
  const Operand partial = problem.scratch({problem.step.inputs[0].dtype, out.shape});
  Step rest{Map{out.shape, rest_after(formula, done, std::ssize(problem.step.inputs))},
            problem.step.inputs,
            {out}};
  rest.inputs.push_back(partial);
  return {call(problem.address(partial), fused), map_launch(problem.with_step(rest))};
}

}  // namespace reprise
