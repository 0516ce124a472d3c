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

template <class Vendor, NormLayout kLayout, class Prologue, class Epilogue, class Args>
RP_INLINE void normalise_rows(const Args& args) {
  using Real = Lane<typename Prologue::Result>;
  using Index = decltype(+args.columns);
  constexpr int kWidth = Prologue::kWidth;
  constexpr int kTeam = kLayout.team;
  constexpr int kHeld = kLayout.held;
  constexpr bool kEarlyColumns = kHeld > 0 && Epilogue::kColumnsAreConstant;

  const Index own_row =
      Index(Vendor::block()) * (kLayout.threads / kTeam) + Vendor::thread() / kTeam;
  const bool stores =
      own_row < args.rows;  // spare teams repeat the last row, to keep the barriers whole
  const Index row = stores ? own_row : args.rows - 1;
  const Index first = Vendor::thread() % kTeam * kWidth;
  const auto for_each_vector = [&](const auto& visit) {
    if constexpr (kHeld > 0) {
      RP_UNROLL
      for (int v = 0; v < kHeld; ++v) {
        const Index column = first + v * kTeam * kWidth;
        if ((v + 1) * kTeam * kWidth <= args.columns || column < args.columns) visit(v, column);
      }
    } else {
      for (Index column = first; column < args.columns; column += kTeam * kWidth) visit(0, column);
    }
  };

  typename Epilogue::Columns affine[kHeld + 1];
  if constexpr (kEarlyColumns) {
    for_each_vector([&](int v, Index column) { affine[v] = Epilogue::load_columns(args, column); });
  }
  Vendor::wait_for_inputs();

  Vector<Real, kWidth> held[kHeld + 1];
  if constexpr (kHeld > 0) {
    for_each_vector([&](int v, Index column) { held[v] = evaluate<Prologue>(args, row, column); });
  }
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
    return sum_in_team<Vendor, kTeam>(sum) * (Real(1) / Real(args.columns));
  };

  // Two passes: the variance of a row with a large mean survives.
  const Real mean = kLayout.centred ? average([](Real x) { return x; }) : 0;
  const Real scale =
      1 / fn::sqrt(average([&](Real x) { return (x - mean) * (x - mean); }) + args.epsilon);
  if (!stores) return;
  for_each_vector([&](int v, Index column) {
    const auto x = input(v, column);
    if constexpr (!kEarlyColumns) affine[v] = Epilogue::load_columns(args, column);
    const auto normalised = lanes<kWidth>([&](int i) { return (x[i] - mean) * scale; });
    const Index at = row * args.columns + column;
    store_vector(args.out + at,
                 Epilogue::apply(args, row, column, affine[v],
                                 Epilogue::load_cells(args, row, column), normalised));
    if constexpr (kLayout.keeps_input) store_vector(args.kept + at, x);
  });
}

}  // namespace reprise
