// Formulas on the CPU: an interpreter whose registers each hold a tile of the result.
#pragma once

#include "ops/primitives/cpu.h"

namespace reprise {

/// A formula with what it reads. The last axis of `shape` has the columns, and the others the rows.
struct BoundFormula {
  const Formula& formula;
  std::vector<Strided> inputs;  // the core, if there is one, comes last
  Dims shape;
  Symbols symbols;

  const Strided& source(const Token& term) const {
    return term.fn == Fn::kCore ? inputs.back() : inputs[term.integer];
  }
};

/// Some whole rows, or a stretch of one, so its elements are neighbours in a dense result.
struct RowTile {
  int64_t row = 0, rows = 0, column = 0, columns = 0;

  int64_t count() const { return rows * columns; }
};

/// A term is computed only along the sides of a tile on which it varies, and only when the tile has
/// moved along one of them. So a bias is loaded once, and a pixel's coordinates once for all
/// channels.
class Interpreter {
 public:
  /// No tile may have more than `capacity` elements.
  Interpreter(const BoundFormula& bound, int64_t capacity);

  Fault run(const RowTile& tile);
  /// The tile's lanes, row by row. They last until the next run.
  const void* result() { return spread(registers_.back(), tile_.count()); }

 private:
  struct Register {
    Motion motion;  // along a row
    bool by_row;    // whether it differs between rows
    bool is_dense;  // whether it is an input that lies as the result does
    DType lane;
    int64_t lane_bytes;
    std::byte *own, *repeated;
    const void* values;  // `own`, or an input's memory
    int64_t rows, columns, repeated_count;

    bool by_column() const { return motion != Motion::kUniform; }
    int64_t count() const { return rows * columns; }
  };

  void assign_memory();
  Fault compute(const Formula::Term& term, Register& out);
  const void* spread(Register& x, int64_t count);
  const int64_t* coordinates(size_t axis);
  void load(const Strided& input, Register& out);
  void look_up_runs(const Formula::Term& term, Register& out);
  void look_up_elements(const Formula::Term& term, Register& out);

  const BoundFormula& bound_;
  const size_t last_axis_;
  const int64_t capacity_;
  std::shared_ptr<std::byte> memory_;
  std::vector<Register> registers_;
  int64_t *offsets_, *row_offsets_, *coordinates_;  // scratch in `memory_`
  RowTile tile_;
  bool has_coordinates_ = false;
};

}  // namespace reprise
