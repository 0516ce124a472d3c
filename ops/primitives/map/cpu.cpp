// Formulas on the CPU: an interpreter whose registers each hold a stretch of one row.
#include "ops/primitives/map/cpu.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "ops/primitives/map/lanes.h"
#include "ops/primitives/primitives.h"
#include "runtime/support/error.h"
#include "runtime/support/threads.h"

namespace reprise {
namespace {

constexpr int64_t kGrainElements = 8192;

struct Job {
  const Formula& formula;
  std::vector<Strided> inputs;  // the core, if there is one, comes last
  Strided output;
  Symbols symbols;

  const Strided& source(const Token& term) const {
    return term.fn == Fn::kCore ? inputs.back() : inputs[term.integer];
  }

  /// Makes rows as long as the strides allow.
  void merge_trailing_axes() {
    std::vector<Strided*> all{&output};
    for (const Formula::Term& term : formula.terms) {
      if (term.fn == Fn::kInput) all.push_back(&inputs[term.integer]);
      if (term.fn == Fn::kCore) all.push_back(&inputs.back());
    }
    for (Strided* x : all) {
      if (x->shape.empty()) x->shape = x->strides = {1};
    }
    for (auto last = std::ssize(output.shape) - 1; last > 0; --last) {
      const auto merges = [&](const Strided* x) {
        return x->shape[last] == 1 || x->shape[last - 1] == 1 ||
               x->strides[last - 1] == x->strides[last] * x->shape[last];
      };
      if (formula.uses_axis(last) || formula.uses_axis(last - 1) ||
          !std::ranges::all_of(all, merges))
        return;
      for (Strided* x : all) {
        if (x->shape[last] != 1) x->strides[last - 1] = x->strides[last];
        x->shape[last - 1] *= x->shape[last];
        x->shape.pop_back();
        x->strides.pop_back();
      }
    }
  }
};

class Interpreter {
 public:
  Interpreter(const Job& job, int64_t stretch)
      : job_(job),
        terms_(job.formula.terms),
        last_axis_(job.output.shape.size() - 1),
        stretch_(stretch),
        registers_(allocate_host(std::ssize(terms_) * stretch * 8)),
        motions_(job.formula.motions(
            std::ssize(job.output.shape) - 1,
            [&](const Token& term) { return job.source(term).strides.back() == 0; })),
        spread_(terms_.size()) {
    for (size_t index = 0; index < terms_.size(); ++index) {
      if (motions_[index] == Motion::kUniform || terms_[index].fn == Fn::kLookup) continue;
      for (const int argument : terms_[index].arguments) spread_[argument] = true;
    }
    spread_.back() = true;
  }

  /// Leaves the result in the last register.
  Fault run(int64_t row, int64_t column, int64_t count) {
    for (size_t index = 0; index < terms_.size(); ++index) {
      const Formula::Term& term = terms_[index];
      const bool uniform = motions_[index] == Motion::kUniform;
      if (const Fault fault = compute(term, lanes(index), row, column, uniform ? 1 : count))
        return fault;
      if (uniform && spread_[index]) {
        visit_lane(term.dtype,
                   [&]<class T>(T) { std::fill_n(lanes<T>(index), count, T(*lanes<T>(index))); });
      }
    }
    return kNoFault;
  }

  template <class T = void>
  T* lanes(size_t term) const {
    return reinterpret_cast<T*>(registers_.get() + term * stretch_ * 8);
  }

 private:
  Fault compute(const Formula::Term& term, void* out, int64_t row, int64_t column, int64_t count) {
    auto* integers = static_cast<int64_t*>(out);
    switch (term.fn) {
      case Fn::kInput:
      case Fn::kCore: {
        const Strided& in = job_.source(term);
        const int64_t offset = in.offset_of(row, last_axis_) + column * in.strides.back();
        load_lanes(in.dtype, in.data + offset * size_of(in.dtype), in.strides.back(), out, count);
        return kNoFault;
      }
      case Fn::kLookup: look_up(term, static_cast<std::byte*>(out), count); return kNoFault;
      case Fn::kSize: *integers = term.size.evaluate(job_.symbols); return kNoFault;
      case Fn::kLiteral:
        visit_lane(term.dtype, [&]<class T>(T) {
          *static_cast<T*>(out) =
              kIsFloat<T> ? static_cast<T>(term.real) : static_cast<T>(term.integer);
        });
        return kNoFault;
      case Fn::kIndex:
        std::iota(integers, integers + count, coordinate(term.integer, row, column));
        return kNoFault;
      default: {
        if (job_.formula.checks_range(term) &&
            has_overflow(term.dtype, {lanes<float>(term.arguments[0]), static_cast<size_t>(count)}))
          return kOverflow;
        std::array<const void*, 3> arguments{};
        std::ranges::transform(term.arguments, arguments.begin(),
                               [&](int argument) { return lanes(argument); });
        return apply_to_lanes(term, terms_[term.arguments.back()].dtype,
                              {arguments.data(), term.arguments.size()}, out, count);
      }
    }
  }

  int64_t coordinate(size_t axis, int64_t row, int64_t column) const {
    if (axis == last_axis_) return column;
    for (size_t inner = last_axis_ - 1; inner > axis; --inner) row /= job_.output.shape[inner];
    return row % job_.output.shape[axis];
  }

  /// Reads in runs: while no index moves freely, the part that is in range is one strided load.
  void look_up(const Formula::Term& term, std::byte* out, int64_t count) const {
    const Strided& table = job_.source(term);
    const int64_t lane_bytes =
        visit_lane(term.dtype, []<class T>(T) { return int64_t{sizeof(T)}; });
    const bool scattered = std::ranges::any_of(
        term.arguments, [&](int argument) { return motions_[argument] == Motion::kFree; });
    const int64_t run = scattered ? 1 : count;
    std::memset(out, 0, count * lane_bytes);
    for (int64_t first = 0; first < count; first += run) {
      int64_t begin = 0;
      int64_t end = run;
      int64_t offset = 0;
      int64_t stride = 0;
      for (size_t axis = 0; axis < table.shape.size() && begin < end; ++axis) {
        const int argument = term.arguments[axis];
        const int64_t index =
            lanes<int64_t>(argument)[motions_[argument] == Motion::kUniform ? 0 : first];
        const bool ramps = motions_[argument] == Motion::kRamp;
        if (index >= table.shape[axis] || index < (ramps ? 1 - run : 0)) {
          end = 0;
          break;
        }
        offset += index * table.strides[axis];
        if (ramps) {
          begin = std::max(begin, -index);
          end = std::min(end, table.shape[axis] - index);
          stride += table.strides[axis];
        }
      }
      if (begin >= end) continue;
      load_lanes(table.dtype, table.data + (offset + begin * stride) * size_of(table.dtype), stride,
                 out + (first + begin) * lane_bytes, end - begin);
    }
  }

  const Job& job_;
  const std::vector<Formula::Term>& terms_;
  size_t last_axis_;
  int64_t stretch_;
  std::shared_ptr<std::byte> registers_;
  std::vector<Motion> motions_;
  std::vector<bool> spread_;  // whether a uniform value must fill its register
};

/// Moves elements as they are, in tiles that keep both sides of a transpose in cache.
template <class T>
void copy_elements(const Strided& from, const Strided& to) {
  constexpr int64_t kTileRows = 32;
  const int64_t columns = to.columns();
  const int64_t rows = to.rows();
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
  Job job{formula, {inputs.begin(), inputs.end()}, output, symbols};
  if (core != nullptr) job.inputs.push_back(*core);
  job.merge_trailing_axes();
  if (formula.is_identity() && job.source(formula.terms[0]).dtype == output.dtype &&
      output.dtype != DType::kBool && bit_width(output.dtype) >= 8) {
    const auto copy = size_of(output.dtype) == 1   ? copy_elements<uint8_t>
                      : size_of(output.dtype) == 2 ? copy_elements<uint16_t>
                      : size_of(output.dtype) == 4 ? copy_elements<uint32_t>
                                                   : copy_elements<uint64_t>;
    copy(job.source(formula.terms[0]), job.output);
    return;
  }
  const int64_t columns = job.output.columns();
  const int64_t stretch = std::min(columns, kStretch);
  const int64_t across = ceil_div(columns, stretch);
  parallel_for(
      job.output.rows() * across, kGrainElements / stretch, [&](int64_t begin, int64_t end) {
        Interpreter interpreter(job, stretch);
        for (int64_t piece = begin; piece < end; ++piece) {
          const int64_t row = piece / across;
          const int64_t column = piece % across * stretch;
          const int64_t count = std::min(stretch, columns - column);
          if (const Fault fault = interpreter.run(row, column, count))
            fail(Status::kBadRequest, "{}", describe(fault));
          store_lanes(formula.dtype(), interpreter.lanes(formula.terms.size() - 1), output.dtype,
                      output.data + (row * columns + column) * size_of(output.dtype), count);
        }
      });
}

void for_each_row(const Formula& formula, std::span<const Strided> inputs, const Dims& shape,
                  Symbols symbols, const std::function<void(int64_t, const RowReader&)>& work) {
  const Job job{
      formula, {inputs.begin(), inputs.end()}, Strided{nullptr, formula.dtype(), shape}, symbols};
  parallel_for(job.output.rows(), kGrainElements / shape.back(), [&](int64_t begin, int64_t end) {
    Interpreter interpreter(job, std::min(shape.back(), kStretch));
    int64_t row = begin;
    const RowReader read = [&](int64_t column, int64_t count) {
      if (const Fault fault = interpreter.run(row, column, count))
        fail(Status::kBadRequest, "{}", describe(fault));
      return interpreter.lanes(formula.terms.size() - 1);
    };
    for (; row < end; ++row) work(row, read);
  });
}

std::optional<Token> evaluate_literals(const Formula& formula) {
  const Job job{formula, {}, Strided{nullptr, formula.dtype(), {1}, {1}}, {}};
  Interpreter interpreter(job, 1);
  if (interpreter.run(0, 0, 1) != kNoFault) return std::nullopt;
  return visit_lane(formula.dtype(), [&]<class T>(T) {
    const T value = *interpreter.lanes<T>(formula.terms.size() - 1);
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
