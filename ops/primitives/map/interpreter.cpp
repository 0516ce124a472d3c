#include "ops/primitives/map/interpreter.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>
#include <utility>

#include "ops/primitives/map/lanes.h"
#include "ops/primitives/map/quantisers.h"
#include "ops/primitives/vectorised.h"

namespace reprise {
namespace {

/// Shorter runs of neighbours are loaded an element at a time.
constexpr int64_t kShortestRun = 4;

/// Broadcasts one column or one row to [rows, columns].
template <class T>
RP_VECTORISED()
void repeat(const void* from, bool is_column, void* to, int64_t rows, int64_t columns) {
  const T* in = static_cast<const T*>(from);
  for (int64_t row = 0; row < rows; ++row) {
    T* out = static_cast<T*>(to) + row * columns;
    is_column ? std::fill_n(out, columns, T(in[row])) : std::copy_n(in, columns, out);
  }
}

/// Moves each offset by its index along an axis, or marks it as outside.
RP_VECTORISED()
void advance(int64_t* offsets, const int64_t* indices, int64_t count, uint64_t size,
             int64_t stride) {
  for (int64_t i = 0; i < count; ++i) {
    const int64_t moved = fn::add(offsets[i], fn::mul(indices[i], stride));
    offsets[i] =
        offsets[i] != kOutside && static_cast<uint64_t>(indices[i]) < size ? moved : kOutside;
  }
}

}  // namespace

Interpreter::Interpreter(const BoundFormula& bound, int64_t capacity)
    : bound_(bound), last_axis_(bound.shape.size() - 1), capacity_(round_up(capacity, 16)) {
  const std::vector<Formula::Term>& terms = bound.formula.terms;
  const std::vector<Motion> motions = bound.formula.motions(
      std::ssize(bound.shape) - 1,
      [&](const Token& term) { return bound.source(term).strides.back() == 0; });
  registers_.reserve(terms.size());
  for (const Formula::Term& term : terms) {
    Register x{motions[registers_.size()]};
    x.by_row = term.fn == Fn::kIndex && static_cast<size_t>(term.integer) != last_axis_;
    for (const int argument : term.arguments) x.by_row |= registers_[argument].by_row;
    if (term.fn == Fn::kInput || term.fn == Fn::kCore) {
      const Strided& input = bound.source(term);
      x.is_dense = input.is_dense();
      for (size_t axis = 0; axis < last_axis_; ++axis) x.by_row |= input.strides[axis] != 0;
    }
    x.lane = lane_dtype(term.dtype);
    x.lane_bytes = size_of(x.lane);
    registers_.push_back(x);
  }
  assign_memory();
}

/// Terms that vary as the result does are computed together, so each can take over the memory of
/// one that has been read for the last time. That keeps a long formula in the L1 cache.
void Interpreter::assign_memory() {
  const std::vector<Formula::Term>& terms = bound_.formula.terms;
  memory_ = allocate_host((2 * std::ssize(terms) + std::ssize(bound_.shape) + 1) * capacity_ * 8);
  offsets_ = reinterpret_cast<int64_t*>(memory_.get());
  row_offsets_ = offsets_ + capacity_;
  coordinates_ = row_offsets_ + capacity_;
  auto* next = reinterpret_cast<std::byte*>(coordinates_ + last_axis_ * capacity_);
  const auto take = [&](int64_t bytes) { return std::exchange(next, next + capacity_ * bytes); };
  const auto is_brief = [&result = registers_.back()](const Register& x) {
    return x.by_row == result.by_row && x.by_column() == result.by_column();
  };
  std::vector<int> reads_left(terms.size());
  for (const Formula::Term& term : terms) {
    for (const int argument : term.arguments) ++reads_left[argument];
  }
  std::vector<std::byte*> vacant;
  for (size_t index = 0; index < terms.size(); ++index) {
    Register& x = registers_[index];
    x.repeated = take(x.lane_bytes);
    if (is_brief(x) && !vacant.empty()) {
      x.own = vacant.back();
      vacant.pop_back();
    } else {
      x.own = take(8);
    }
    for (const int argument : terms[index].arguments) {
      if (--reads_left[argument] == 0 && is_brief(registers_[argument]))
        vacant.push_back(registers_[argument].own);
    }
  }
}

Fault Interpreter::run(const RowTile& tile) {
  const bool is_first = tile_.count() == 0;
  const bool has_new_rows = tile.row != tile_.row || tile.rows != tile_.rows;
  const bool has_new_columns = tile.column != tile_.column || tile.columns != tile_.columns;
  tile_ = tile;
  has_coordinates_ &= !has_new_rows;
  for (size_t index = 0; index < registers_.size(); ++index) {
    Register& x = registers_[index];
    if (!is_first && !(x.by_row && has_new_rows) && !(x.by_column() && has_new_columns)) continue;
    x.values = x.own;
    x.rows = x.by_row ? tile.rows : 1;
    x.columns = x.by_column() ? tile.columns : 1;
    x.repeated_count = 0;
    if (const Fault fault = compute(bound_.formula.terms[index], x)) return fault;
  }
  return kNoFault;
}

Fault Interpreter::compute(const Formula::Term& term, Register& out) {
  auto* integers = reinterpret_cast<int64_t*>(out.own);
  switch (term.fn) {
    case Fn::kInput:
    case Fn::kCore: load(bound_.source(term), out); return kNoFault;
    case Fn::kLookup: {
      const bool is_scattered = std::ranges::any_of(
          term.arguments, [&](int index) { return registers_[index].motion == Motion::kFree; });
      is_scattered || out.columns < kShortestRun ? look_up_elements(term, out)
                                                 : look_up_runs(term, out);
      return kNoFault;
    }
    case Fn::kSize: *integers = term.size.evaluate(bound_.symbols); return kNoFault;
    case Fn::kLiteral:
      visit_lane(term.dtype, [&]<class T>(T) {
        *reinterpret_cast<T*>(out.own) =
            kIsFloat<T> ? static_cast<T>(term.real) : static_cast<T>(term.integer);
      });
      return kNoFault;
    case Fn::kIndex:
      if (out.by_row) out.values = coordinates(term.integer);
      if (!out.by_row) std::iota(integers, integers + out.columns, tile_.column);
      return kNoFault;
    default: {
      std::array<const void*, 4> arguments{};
      std::ranges::transform(term.arguments, arguments.begin(),
                             [&](int index) { return spread(registers_[index], out.count()); });
      if (is_quantiser(term)) {
        quantise_lanes(arguments, out.own, out.count());
        return kNoFault;
      }
      if (bound_.formula.checks_range(term) &&
          has_overflow(term.dtype,
                       {static_cast<const float*>(arguments[0]), static_cast<size_t>(out.count())}))
        return kOverflow;
      return apply_to_lanes(term, bound_.formula.terms[term.arguments.back()].dtype,
                            {arguments.data(), term.arguments.size()}, out.own, out.count());
    }
  }
}

/// The lanes of `x` for a term that has `count` of them, and varies wherever `x` does.
const void* Interpreter::spread(Register& x, int64_t count) {
  if (x.count() == count) return x.values;
  if (x.repeated_count < count) {
    const int64_t rows = x.count() == 1 ? 1 : tile_.rows;
    visit_lane(x.lane, [&]<class T>(T) {
      repeat<T>(x.values, x.columns == 1, x.repeated, rows, count / rows);
    });
    x.repeated_count = count;
  }
  return x.repeated;
}

/// Each row's position along `axis`.
const int64_t* Interpreter::coordinates(size_t axis) {
  if (!has_coordinates_) {
    int64_t period = 1;  // the rows that share a position
    for (size_t outer = last_axis_; outer-- > 0; period *= bound_.shape[outer]) {
      const int64_t size = bound_.shape[outer];
      int64_t position = tile_.row / period % size;
      int64_t left = period - tile_.row % period;
      for (int64_t& coordinate : std::span(coordinates_ + outer * capacity_, tile_.rows)) {
        coordinate = position;
        if (--left > 0) continue;
        left = period;
        position = position + 1 == size ? 0 : position + 1;
      }
    }
    has_coordinates_ = true;
  }
  return coordinates_ + axis * capacity_;
}

void Interpreter::load(const Strided& input, Register& out) {
  const int64_t stride = input.strides.back();
  const int64_t bytes = size_of(input.dtype);
  const std::byte* start = input.data + tile_.column * stride * bytes;
  if (out.is_dense) {
    start += tile_.row * input.columns() * bytes;
    if (input.dtype == out.lane) {
      out.values = start;
    } else {
      load_lanes(input.dtype, start, 1, out.own, out.count());
    }
    return;
  }
  std::fill_n(row_offsets_, out.rows, 0);
  for (size_t axis = 0; axis < last_axis_; ++axis) {
    if (input.strides[axis] != 0)
      advance(row_offsets_, coordinates(axis), out.rows, input.shape[axis], input.strides[axis]);
  }
  if (out.columns == 1) return gather_lanes(input.dtype, start, row_offsets_, out.own, out.rows);
  for (int64_t row = 0; row < out.rows; ++row) {
    load_lanes(input.dtype, start + row_offsets_[row] * bytes, stride,
               out.own + row * out.columns * out.lane_bytes, out.columns);
  }
}

/// While no index moves freely, the part of a row that is in range is one strided load.
void Interpreter::look_up_runs(const Formula::Term& term, Register& out) {
  const Strided& table = bound_.source(term);
  const int64_t bytes = size_of(table.dtype);
  std::memset(out.own, 0, out.count() * out.lane_bytes);
  for (int64_t row = 0; row < out.rows; ++row) {
    int64_t begin = 0;
    int64_t end = out.columns;
    int64_t offset = 0;
    int64_t stride = 0;
    for (size_t axis = 0; axis < table.shape.size() && begin < end; ++axis) {
      const Register& x = registers_[term.arguments[axis]];
      const int64_t index = static_cast<const int64_t*>(x.values)[x.by_row ? row * x.columns : 0];
      if (index >= table.shape[axis] || index < 1 - x.columns) {
        end = 0;
        break;
      }
      offset += index * table.strides[axis];
      if (x.motion == Motion::kRamp) {
        begin = std::max(begin, -index);
        end = std::min(end, table.shape[axis] - index);
        stride += table.strides[axis];
      }
    }
    if (begin >= end) continue;
    load_lanes(table.dtype, table.data + (offset + begin * stride) * bytes, stride,
               out.own + (row * out.columns + begin) * out.lane_bytes, end - begin);
  }
}

void Interpreter::look_up_elements(const Formula::Term& term, Register& out) {
  const Strided& table = bound_.source(term);
  const auto add_indices = [&](bool by_column, int64_t* offsets, int64_t count) {
    for (size_t axis = 0; axis < table.shape.size(); ++axis) {
      Register& x = registers_[term.arguments[axis]];
      if ((x.columns > 1) != by_column) continue;
      advance(offsets, static_cast<const int64_t*>(spread(x, count)), count, table.shape[axis],
              table.strides[axis]);
    }
  };
  std::fill_n(row_offsets_, out.rows, 0);
  add_indices(false, row_offsets_, out.rows);
  int64_t* offsets = row_offsets_;
  if (out.columns > 1) {
    repeat<int64_t>(row_offsets_, true, offsets = offsets_, out.rows, out.columns);
    add_indices(true, offsets, out.count());
  }
  gather_lanes(table.dtype, table.data, offsets, out.own, out.count());
}

}  // namespace reprise
