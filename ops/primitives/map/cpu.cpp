#include "ops/primitives/map/cpu.h"

#include <algorithm>

#include "ops/primitives/map/interpreter.h"
#include "ops/primitives/map/lanes.h"
#include "ops/primitives/map/quantisers.h"
#include "ops/primitives/primitives.h"
#include "runtime/support/error.h"
#include "runtime/support/threads.h"

namespace reprise {
namespace {

constexpr int64_t kGrainElements = 8192;

/// Makes rows as long as the strides allow.
void merge_trailing_axes(BoundFormula& bound) {
  std::vector<Strided*> all;
  for (const Formula::Term& term : bound.formula.terms) {
    if (term.fn == Fn::kInput) all.push_back(&bound.inputs[term.integer]);
    if (term.fn == Fn::kCore) all.push_back(&bound.inputs.back());
  }
  Dims& shape = bound.shape;
  if (shape.empty()) {
    shape = {1};
    for (Strided* x : all) x->strides = {1};
  }
  for (auto last = std::ssize(shape) - 1; last > 0; --last) {
    const auto merges = [&](const Strided* x) {
      return shape[last] == 1 || shape[last - 1] == 1 ||
             x->strides[last - 1] == x->strides[last] * shape[last];
    };
    if (bound.formula.uses_axis(last) || bound.formula.uses_axis(last - 1) ||
        !std::ranges::all_of(all, merges))
      break;
    for (Strided* x : all) {
      if (shape[last] != 1) x->strides[last - 1] = x->strides[last];
      x->strides.pop_back();
    }
    shape[last - 1] *= shape[last];
    shape.pop_back();
  }
  for (Strided* x : all) x->shape = shape;
}

/// The largest tile of a result with these sizes.
RowTile largest_tile(int64_t rows, int64_t columns) {
  return {0, std::clamp<int64_t>(kStretch / columns, 1, rows), 0, std::min(columns, kStretch)};
}

const void* evaluate_tile(Interpreter& interpreter, const RowTile& tile) {
  if (const Fault fault = interpreter.run(tile)) fail(Status::kBadRequest, "{}", describe(fault));
  return interpreter.result();
}

/// Moves elements as they are, in tiles that keep both sides of a transpose in cache.
template <class T>
void copy_elements(const Strided& from, const Strided& to) {
  constexpr int64_t kTileRows = 32;
  const int64_t columns = from.columns();
  const int64_t rows = from.rows();
  const int64_t stride = from.strides.back();
  const int64_t tile_columns = stride == 1 ? kGrainElements : 64;
  const int64_t across = ceil_div(columns, tile_columns);
  const int64_t tile_elements = std::min(rows, kTileRows) * std::min(columns, tile_columns);
  parallel_for(ceil_div(rows, kTileRows) * across, 8 * kGrainElements / tile_elements,
               [&](int64_t begin, int64_t end) {
                 for (int64_t tile = begin; tile < end; ++tile) {
                   const int64_t column = tile % across * tile_columns;
                   const int64_t count = std::min(tile_columns, columns - column);
                   for (int64_t row = tile / across * kTileRows;
                        row < std::min(rows, (tile / across + 1) * kTileRows); ++row) {
                     const T* in = from.as<T>() + from.offset_of(row, from.shape.size() - 1) +
                                   column * stride;
                     T* __restrict out = to.as<T>() + row * columns + column;
                     for (int64_t i = 0; i < count; ++i) out[i] = in[i * stride];
                   }
                 }
               });
}

}  // namespace

void run_formula(const Formula& formula, std::span<const Strided> inputs, const Strided* core,
                 const Strided& output, Symbols symbols) {
  if (output.count() == 0) return;
  const std::optional<Formula> shorter = with_quantisers(formula);
  BoundFormula bound{
      shorter ? *shorter : formula, {inputs.begin(), inputs.end()}, output.shape, symbols};
  if (core != nullptr) bound.inputs.push_back(*core);
  merge_trailing_axes(bound);
  const int64_t bytes = size_of(output.dtype);
  if (formula.is_identity() && bound.source(formula.terms[0]).dtype == output.dtype &&
      output.dtype != DType::kBool && bit_width(output.dtype) >= 8) {
    const auto copy = bytes == 1   ? copy_elements<uint8_t>
                      : bytes == 2 ? copy_elements<uint16_t>
                      : bytes == 4 ? copy_elements<uint32_t>
                                   : copy_elements<uint64_t>;
    copy(bound.source(formula.terms[0]), output);
    return;
  }
  // Tiles go down a band of rows before they go across. Those of a band share the terms that
  // vary only by column, and the cache lines of a transposed input.
  constexpr int64_t kBandTiles = 16;
  const int64_t columns = bound.shape.back();
  const int64_t rows = output.count() / columns;
  const RowTile largest = largest_tile(rows, columns);
  const int64_t band = std::min(rows, kBandTiles * largest.rows);
  const int64_t across = ceil_div(columns, largest.columns);
  const auto run_bands = [&](int64_t begin, int64_t end) {
    Interpreter interpreter(bound, largest.count());
    for (int64_t piece = begin; piece < end; ++piece) {
      RowTile tile{piece / across * band, 0, piece % across * largest.columns};
      tile.columns = std::min(largest.columns, columns - tile.column);
      for (const int64_t stop = std::min(rows, tile.row + band); tile.row < stop;
           tile.row += tile.rows) {
        tile.rows = std::min(largest.rows, stop - tile.row);
        store_lanes(formula.dtype(), evaluate_tile(interpreter, tile), output.dtype,
                    output.data + (tile.row * columns + tile.column) * bytes, tile.count());
      }
    }
  };
  parallel_for(ceil_div(rows, band) * across, kGrainElements / (band * largest.columns), run_bands);
}

void for_each_row(const Formula& formula, std::span<const Strided> inputs, const Dims& shape,
                  Symbols symbols, const std::function<void(int64_t, const RowReader&)>& work) {
  const BoundFormula bound{formula, {inputs.begin(), inputs.end()}, shape, symbols};
  const int64_t columns = shape.back();
  const int64_t rows = element_count(shape) / columns;
  const int64_t lane_bytes = size_of(lane_dtype(formula.dtype()));
  parallel_for(rows, kGrainElements / columns, [&](int64_t begin, int64_t end) {
    const RowTile largest = largest_tile(end - begin, columns);
    Interpreter interpreter(bound, largest.count());
    int64_t row = begin;
    RowTile tile;
    const void* lanes = nullptr;
    const RowReader read = [&](int64_t column, int64_t count) {
      if (count < columns || row >= tile.row + tile.rows) {
        tile = {row, std::min(largest.rows, end - row), column, count};
        lanes = evaluate_tile(interpreter, tile);
      }
      return static_cast<const std::byte*>(lanes) + (row - tile.row) * columns * lane_bytes;
    };
    for (; row < end; ++row) work(row, read);
  });
}

std::optional<Token> evaluate_literals(const Formula& formula) {
  const BoundFormula bound{formula, {}, {1}, {}};
  Interpreter interpreter(bound, 1);
  if (interpreter.run({0, 1, 0, 1}) != kNoFault) return std::nullopt;
  return visit_lane(formula.dtype(), [&]<class T>(T) {
    const T value = *static_cast<const T*>(interpreter.result());
    if constexpr (kIsFloat<T>) {
      return Token{Fn::kLiteral, formula.dtype(), 0, value};
    } else {
      return Token{Fn::kLiteral, formula.dtype(), static_cast<int64_t>(value)};
    }
  });
}

void map_cpu(const CpuCall& call) {
  run_formula(call.as<Map>().formula, call.inputs, nullptr, call.outputs[0], call.symbols);
}

}  // namespace reprise
