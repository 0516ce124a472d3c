// Spells a formula as device code.
#include <algorithm>
#include <cmath>
#include <utility>

#include "ops/codegen/kernel_writer.h"
#include "ops/primitives/map/lanes.h"
#include "ops/primitives/map/quantisers.h"
#include "runtime/support/text.h"

namespace reprise {

class FormulaWriter {
 public:
  FormulaWriter(KernelWriter& kernel, std::string_view name, const Formula& formula,
                const Frame& frame)
      : kernel_(kernel),
        name_(name),
        formula_(with_quantisers(formula).value_or(formula)),
        has_codes_(has_codes(kernel.problem_.step, formula)),
        frame_(frame),
        motions_(formula_.motions(frame.split, [&](const Token& term) {
          return term.fn == Fn::kInput && column_stride(operand(term)) == 0;
        })) {}

  std::string write() {
    std::string body;
    for (size_t index = 0; index < formula_.terms.size(); ++index) {
      // Assigned, not initialised: for each variable that a lambda captures, NVRTC walks the
      // initialisers behind it, in time that doubles with each link of a chain.
      const std::string lane = text("Lane<{}>", type_name(formula_.terms[index].dtype));
      body += text("    {0} t{1}; t{1} = {2};\n",
                   is_uniform(index) ? lane : text("Vector<{}, kWidth>", lane), index,
                   definition(index));
    }
    if (formula_.can_fault() || formula_.checks_range()) {
      const std::string status =
          kernel_.pointer(name_ + "_status", "volatile uint32_t", {Address::kStatusWord});
      const std::string step =
          kernel_.number(name_ + "_step", int64_t{kernel_.problem_.number} * kFaultKinds);
      // An overflow may cause a bad index, which must not hide it. But to read the word takes a
      // branch, which a GEMM's epilogue cannot afford.
      const std::string is_first = formula_.can_fault() ? text(" && *{} == 0", status) : "";
      body = text("    Fault fault = kNoFault;\n{}    if (fault{}) *{} = {} + fault;\n", body,
                  is_first, status, step);
    }
    return text(R"(
struct {0} {{
  using Result = {1};
  static constexpr int kWidth = {2};
  static constexpr bool kColumnsAreConstant = {3};
  static constexpr bool kChecksRange = {10};
  struct Columns {{{4} }};
  struct Cells {{{5} }};
  static RP_INLINE Columns load_columns(const Args& args, Index column) {{ return {{{6}}}; }}
  static RP_INLINE Cells load_cells(const Args& args, Index row, Index column) {{ return {{{7}}}; }}
  template <class Core = int>
  static RP_INLINE auto apply(const Args& args, Index row, Index column, const Columns& columns,
                              const Cells& cells, const Core& core = 0) {{
{8}    return {9};
  }}
}};
)",
                name_, type_name(formula_.dtype()), frame_.width, columns_are_constant_,
                columns_.members, cells_.members, join(columns_.loads), join(cells_.loads), body,
                result(), formula_.checks_range());
  }

 private:
  struct Group {
    std::string members;
    std::vector<std::string> loads;
  };

  static bool has_codes(const Step& step, const Formula& formula) {
    return (!step.inputs.empty() && is_quantised(step.inputs[0].dtype)) ||
           std::ranges::any_of(formula.terms, is_quantised, &Token::dtype);
  }

  const Formula::Term& argument(const Formula::Term& term, int index) const {
    return formula_.terms[term.arguments[index]];
  }
  bool is_literal(const Formula::Term& term, int index, double value) const {
    return argument(term, index).fn == Fn::kLiteral && argument(term, index).real == value;
  }

  /// round(x) + zero, of a quantiser.
  std::string steps(const Formula::Term& term) const {
    const bool is_small = stays_within(formula_, term, DType::kInt16);
    return text(is_small ? "steps_from({}, {})" : "(fn::rint({}) + {})", read(term.arguments[0]),
                read(term.arguments[1]));
  }

  /// What a cast rounds to 8 bits, if it saturates just as the card's conversions do.
  std::optional<std::string> saturating(const Formula::Term& cast) const {
    if (cast.fn != Fn::kCast || !is_quantised(cast.dtype)) return std::nullopt;
    const Formula::Term& x = argument(cast, 0);
    const auto [least, most] = finite_range(cast.dtype);
    if (is_float(cast.dtype)) {
      const bool clamps = x.fn == Fn::kMin && x.dtype == DType::kFloat32 &&
                          is_literal(x, 1, most) && argument(x, 0).fn == Fn::kMax &&
                          is_literal(argument(x, 0), 1, least);
      return clamps ? std::optional(read(argument(x, 0).arguments[0])) : std::nullopt;
    }
    if (!is_quantiser(x) || !stays_within(formula_, x, cast.dtype) || !is_literal(x, 2, least) ||
        !is_literal(x, 3, most))
      return std::nullopt;
    return is_literal(x, 1, 0) ? read(x.arguments[0]) : steps(x);
  }

  std::string result() const {
    const std::optional<std::string> unrounded = saturating(formula_.terms.back());
    const std::string all = text("lanes<kWidth>([&](int i) {{ return {}; }})",
                                 unrounded.value_or(read(formula_.terms.size() - 1)));
    return unrounded ? text("saturated<Result>({})", all) : all;
  }

  /// Each layer of a quantised model has scales and zero points of its own. As arguments, they let
  /// the layers share their kernels.
  bool is_argument(size_t index) const {
    const Formula::Term& term = formula_.terms[index];
    const bool is_factor = term.dtype == DType::kInt32 ||
                           (lane_dtype(term.dtype) == DType::kFloat32 && term.real != 0);
    if (!has_codes_ || term.fn != Fn::kLiteral || !is_factor) return false;
    return std::ranges::any_of(formula_.terms, [&](const Formula::Term& reader) {
      return (reader.fn == Fn::kMul || reader.fn == Fn::kDiv || reader.fn == Fn::kSub ||
              is_quantiser(reader)) &&
             std::cmp_equal(reader.arguments[1], index);
    });
  }

  const Operand& operand(const Token& term) const {
    return kernel_.problem_.step.inputs[term.integer];
  }
  Size column_stride(const Operand& x) const {
    return x.merged_stride(frame_.split, x.rank()).value();
  }
  bool is_uniform(size_t term) const { return motions_[term] == Motion::kUniform; }
  std::string read(size_t term) const { return text(is_uniform(term) ? "t{}" : "t{}[i]", term); }

  const std::string& pointer(const Token& term) {
    std::string& known = pointers_[term.integer];
    if (known.empty()) known = kernel_.input(text("{}_in{}", name_, term.integer), operand(term));
    return known;
  }

  std::string definition(size_t index) {
    const Formula::Term& term = formula_.terms[index];
    if (term.fn == Fn::kCore) {
      const std::string core = formula_.is_gated() ? text("core[{}]", term.integer) : "core";
      return is_float(term.dtype)
                 ? core
                 : text("lanes<kWidth>([&](int i) -> Lane<{}> {{ return {}[i]; }})",
                        type_name(term.dtype), core);
    }
    if (is_argument(index)) {
      const std::string name = text("{}_literal{}", name_, index);
      return is_float(term.dtype) ? kernel_.real(name, term.real)
                                  : kernel_.number(name, term.integer);
    }
    if (term.fn == Fn::kLookup && !is_uniform(index)) {
      if (const auto vector = vector_lookup(term)) return *vector;
    }
    const std::string element = element_of(term, is_uniform(index));
    return is_uniform(index) ? element
                             : text("lanes<kWidth>([&](int i) -> Lane<{}> {{ return {}; }})",
                                    type_name(term.dtype), element);
  }

  std::string element_of(const Formula::Term& term, bool uniform) {
    const char* type = type_name(term.dtype);
    std::vector<std::string> x;
    x.reserve(term.arguments.size());
    for (const int argument : term.arguments) x.push_back(read(argument));
    if (is_quantiser(term))
      return text("({1} <= {0} ? fn::min({0}, {2}) : {1})", steps(term), x[2], x[3]);
    // The compiler does not see that these need no 64-bit lanes.
    if ((term.fn == Fn::kMin || term.fn == Fn::kMax || term.fn == Fn::kSelect) &&
        is_quantised(term.dtype) && is_integer(term.dtype)) {
      for (std::string& code : std::span(x).last(2)) code = text("int32_t({})", code);
      if (term.fn != Fn::kSelect) return text("fn::{}({})", info(term.fn).name, join(x));
    }
    switch (term.fn) {
      case Fn::kInput: return text("narrow<{}>({}[{}])", type, preload(term), uniform ? "0" : "i");
      case Fn::kLookup: {
        const auto [inside, address] = locate(term, x);
        return text("({} ? narrow<{}>(*({})) : 0)", inside, type, address);
      }
      case Fn::kLiteral: return literal(term);
      case Fn::kSize:
        return kernel_.field("int64_t", text("{}_size{}", name_, sizes_++), term.size);
      case Fn::kIndex:
        return term.integer == frame_.split
                   ? "widen(column + i)"
                   : text("widen({})", coordinate(static_cast<int>(term.integer),
                                                  static_cast<int>(term.integer) + 1));
      case Fn::kCast:
        return formula_.checks_range(term) ? text("fn::checked_cast<{}>({}, fault)", type, x[0])
                                           : text("narrow<{}>({})", type, x[0]);
      case Fn::kBitCast:
        return text("reinterpret<{}, {}>({})", type,
                    type_name(formula_.terms[term.arguments[0]].dtype), x[0]);
      case Fn::kSelect: return text("({} ? {} : {})", x[0], x[1], x[2]);
      case Fn::kCheckedIndex:
      case Fn::kCheckedDivisor: x.emplace_back("fault"); break;
      default: break;
    }
    const bool is_quick =
        (term.fn == Fn::kGelu || term.fn == Fn::kSigmoid) && is_half_width(term.dtype);
    const std::string call =
        text("fn::{}{}({})", info(term.fn).name, is_quick ? "_half" : "", join(x));
    if (term.integer != 0) {
      return term.fn == Fn::kMul ? text("rounded_product({})", join(x))
                                 : text("rounded_product({}, Lane<{}>(1))", call, type);
    }
    return is_float(term.dtype) ? call : text("narrow<{}>({})", type, call);
  }

  static std::string literal(const Token& term) {
    if (!is_float(term.dtype))
      return text("Lane<{}>({:#x}ULL)", type_name(term.dtype), static_cast<uint64_t>(term.integer));
    const std::string number =
        std::isfinite(term.real) ? text("{:a}", term.real)
                                 : text("bits_as<double>({:#x}ULL)", bits_as<uint64_t>(term.real));
    return text("Lane<{}>({})", type_name(term.dtype), number);
  }

  /// The row's position within the axes [begin, end).
  std::string coordinate(int begin, int end) {
    const std::span<const Size> shape = frame_.shape;
    std::string result =
        text("quotient(row, {})", kernel_.spell(product(shape.subspan(end, frame_.split - end))));
    if (product(shape.first(begin)) == 1) return result;
    return text("remainder_of({}, {})", result,
                kernel_.spell(product(shape.subspan(begin, end - begin))));
  }

  /// Adds an elementwise input to Columns or Cells, and returns its name there.
  std::string preload(const Token& term) {
    const Operand& x = operand(term);
    const Size step = column_stride(x);
    std::string address = pointer(term);
    std::string offset = text("column * {}", kernel_.spell(step));
    bool varies_by_row = false;
    bool aligned = step == 1 && x.offset.is_multiple_of(frame_.width);
    for (int end = frame_.split, begin = end; end > 0; end = begin) {
      while (begin > 0 && x.merged_stride(begin - 1, end)) --begin;
      const Size stride = x.merged_stride(begin, end).value();
      if (stride == 0) continue;
      offset += text(" + {} * {}", coordinate(begin, end), kernel_.spell(stride));
      varies_by_row = true;
      aligned &= stride.is_multiple_of(frame_.width);
    }
    address += text(" + ({})", offset);
    const int64_t width = step == 0 ? 1 : frame_.width;
    Group& group = varies_by_row ? cells_ : columns_;
    if (!varies_by_row) columns_are_constant_ &= kernel_.problem_.is_constant(x);
    group.members +=
        text(" Vector<{}, {}> in{};", type_name(x.dtype == DType::kBool ? DType::kUInt8 : x.dtype),
             width, term.integer);
    group.loads.push_back(
        aligned ? text("{}_vector<{}>({})", varies_by_row ? "stream" : "load", width, address)
                : text("load_strided<{}>({}, {})", width, address, kernel_.spell(step)));
    return text("{}.in{}", varies_by_row ? "cells" : "columns", term.integer);
  }

  /// Whether the indices are inside the table, and their address.
  std::pair<std::string, std::string> locate(const Token& term,
                                             const std::vector<std::string>& indices) {
    const Operand& table = operand(term);
    std::string inside = "true";
    std::string offset = "0";
    for (int axis = 0; axis < table.rank(); ++axis) {
      inside += text(" & is_within({}, {})", indices[axis], kernel_.spell(table.shape[axis]));
      offset += text(" + Index({}) * {}", indices[axis], kernel_.spell(table.strides[axis]));
    }
    return {inside, text("{} + ({})", pointer(term), offset)};
  }

  /// One load, where a single index runs along an aligned, contiguous axis of the table.
  std::optional<std::string> vector_lookup(const Formula::Term& term) {
    const Operand& table = operand(term);
    std::vector<std::string> first;
    int running = 0;
    for (int axis = 0; axis < table.rank(); ++axis) {
      const int argument = term.arguments[axis];
      first.push_back(text(is_uniform(argument) ? "t{}" : "t{}[0]", argument));
      if (is_uniform(argument)) continue;
      const bool whole = table.is_aligned_along(axis, frame_.width) &&
                         table.dim(axis).is_multiple_of(frame_.width);
      if (++running > 1 || !whole || !starts_aligned(argument)) return std::nullopt;
    }
    const auto [inside, address] = locate(term, first);
    return text("load_lanes_if<{}, kWidth>({}, {})", type_name(term.dtype), inside, address);
  }

  /// Whether a vector's lanes of this index count up from a multiple of the width.
  bool starts_aligned(int index) const {
    const Formula::Term& term = formula_.terms[index];
    switch (term.fn) {
      case Fn::kIndex: return motions_[index] == Motion::kRamp;
      case Fn::kAdd:
      case Fn::kSub: return is_aligned_and_whole(term);
      case Fn::kSelect:  // as between the halves of a head in RoPE
        return argument(term, 0).fn == Fn::kLess && is_aligned_and_whole(argument(term, 0)) &&
               starts_aligned(term.arguments[1]) && starts_aligned(term.arguments[2]);
      default: return false;
    }
  }

  /// Whether the first argument starts aligned, and the second is a multiple of the width.
  bool is_aligned_and_whole(const Formula::Term& term) const {
    const Formula::Term& second = argument(term, 1);
    return starts_aligned(term.arguments[0]) &&
           ((second.fn == Fn::kLiteral && second.integer % frame_.width == 0) ||
            (second.fn == Fn::kSize && second.size.is_multiple_of(frame_.width)));
  }

  KernelWriter& kernel_;
  std::string name_;
  Formula formula_;
  bool has_codes_;
  const Frame& frame_;
  std::vector<Motion> motions_;
  std::map<int64_t, std::string> pointers_;
  Group columns_, cells_;
  bool columns_are_constant_ = true;
  int sizes_ = 0;
};

void KernelWriter::formula(std::string_view name, const Formula& formula, const Frame& frame) {
  formulas_ += FormulaWriter(*this, name, formula, frame).write();
}

}  // namespace reprise
