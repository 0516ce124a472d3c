// LayerNorm and RmsNorm, written against a vendor trait (see ops/device/nvidia.cuh) so that the
// same body runs on other makers' cards, and on the host in tests.
//
// A team of threads takes one row, each thread every kTeam-th vector of it. A row of known length
// is read once and held in registers. Any other is read again for each pass.
#pragma once

#include "ops/device/team.h"

namespace reprise {

struct NormLayout {
  int threads;  // in a block
  int team;     // threads on a row
  int held;     // vectors that a thread holds, or 0
  bool centred;
  bool keeps_input;
};

/// All threads of the block must call it. It calls `wait` before it reads the row, `meanwhile` once
/// it has asked for it, and then `store(column, input, result)` for each of this thread's vectors.
template <class Vendor, NormLayout kLayout, class Prologue, class Epilogue, class Args, class Index,
          class Wait, class Meanwhile, class Store>
RP_INLINE void normalise_row(const Args& args, Index row, Index columns, const Wait& wait,
                             const Meanwhile& meanwhile, const Store& store) {
  using Real = Lane<typename Prologue::Result>;
  constexpr int kWidth = Prologue::kWidth;
  constexpr int kTeam = kLayout.team;
  constexpr int kHeld = kLayout.held;
  constexpr bool kEarlyColumns = kHeld > 0 && Epilogue::kColumnsAreConstant;

  const Index first = Vendor::thread() % kTeam * kWidth;
  const auto for_each_vector = [&](const auto& visit) {
    if constexpr (kHeld > 0) {
      RP_UNROLL
      for (int v = 0; v < kHeld; ++v) {
        const Index column = first + v * kTeam * kWidth;
        if ((v + 1) * kTeam * kWidth <= columns || column < columns) visit(v, column);
      }
    } else {
      for (Index column = first; column < columns; column += kTeam * kWidth) visit(0, column);
    }
  };

  typename Epilogue::Columns affine[kHeld + 1];
  if constexpr (kEarlyColumns) {
    for_each_vector([&](int v, Index column) { affine[v] = Epilogue::load_columns(args, column); });
  }
  wait();

  Vector<Real, kWidth> held[kHeld + 1];
  if constexpr (kHeld > 0) {
    for_each_vector([&](int v, Index column) { held[v] = evaluate<Prologue>(args, row, column); });
  }
  meanwhile();
  const auto input = [&](int v, Index column) {
    return kHeld > 0 ? held[v] : evaluate<Prologue>(args, row, column);
  };
  const auto average = [&](const auto& term) {
    Real sum = 0;
    for_each_vector([&](int v, Index column) {
      const auto x = input(v, column);
      Real part = 0;
      RP_UNROLL
      for (int i = 0; i < kWidth; ++i) part += term(x[i]);
      sum += part;
    });
    return sum_in_team<Vendor, kTeam>(sum) * (Real(1) / Real(columns));
  };

  // Two passes: the variance of a row with a large mean survives.
  const Real mean = kLayout.centred ? average([](Real x) { return x; }) : 0;
  const Real scale =
      1 / fn::sqrt(average([&](Real x) { return (x - mean) * (x - mean); }) + args.epsilon);

  for_each_vector([&](int v, Index column) {
    const auto x = input(v, column);
    if constexpr (!kEarlyColumns) affine[v] = Epilogue::load_columns(args, column);
    const auto normalised = lanes<kWidth>([&](int i) { return (x[i] - mean) * scale; });
    store(column, x,
          Epilogue::apply(args, row, column, affine[v], Epilogue::load_cells(args, row, column),
                          normalised));
  });
}

/// It calls `stored(row, column, result)` for each of this thread's vectors.
template <class Vendor, NormLayout kLayout, class Prologue, class Epilogue, class Args,
          class Stored>
RP_INLINE void normalise_rows(const Args& args, const Stored& stored) {
  using Index = decltype(+args.columns);
  const Index row =
      Index(Vendor::block()) * (kLayout.threads / kLayout.team) + Vendor::thread() / kLayout.team;
  const auto store = [&](Index column, const auto& x, const auto& result) {
    if (row >= args.rows) return;
    store_vector(args.out + (row * args.columns + column), result);
    if constexpr (kLayout.keeps_input) store_vector(args.kept + (row * args.columns + column), x);
    stored(row, column, result);
  };
  // Spare teams repeat the last row, to keep the barriers whole.
  normalise_row<Vendor, kLayout, Prologue, Epilogue>(
      args, row < args.rows ? row : args.rows - 1, +args.columns, [] { Vendor::wait_for_inputs(); },
      [] {}, store);
}

}  // namespace reprise
