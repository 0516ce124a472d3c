#include "ops/ir/attributes.h"

#include <array>

#include "runtime/support/text.h"

namespace reprise {
namespace {

// Tuning results are stored under this spelling.
const char* describe(Math math) {
  return math == Math::kIeee ? "ieee" : math == Math::kTf32 ? "tf32=true" : "tf32=false";
}

std::string describe_last_result(const auto& a) {
  return a.copy ? text(" copy {}", *a.copy) : a.finds_range ? " range" : "";
}

std::string describe(const Input& a) { return text("input {}", a.port); }
std::string describe(const Weight& a) { return text("weight {}", a.constant->id); }
std::string describe(const Map& a) { return text("map {} {}", a.shape, a.formula); }
std::string describe(const Custom& a) { return a.description; }
std::string describe(const Quantise& a) { return text("quantise {}", a.codes); }

std::string describe(const Gemm& a) {
  return text("gemm {}{} {}{}", a.block > 0 ? text("block={} ", a.block) : "", describe(a.math),
              a.epilogue, describe_last_result(a));
}

std::string describe(const Softmax& a) {
  return text("{}softmax{}", a.log ? "log " : "", a.zero_masked_rows ? " zero_masked_rows" : "");
}

std::string describe(const View& a) {
  switch (a.kind) {
    case View::Kind::kReshape: return text("reshape {}", a.shape);
    case View::Kind::kTranspose: return text("transpose {}", a.axes);
    case View::Kind::kSlice: return text("slice {} from {} by {}", a.shape, a.starts, a.steps);
    case View::Kind::kBroadcast: break;
  }
  return text("broadcast {}", a.shape);
}

std::string describe(const Reduce& a) {
  static constexpr std::array kNames = {"sum", "mean",   "product", "min",
                                        "max", "argmin", "argmax",  "moments"};
  return text("reduce {}{}{}", kNames.at(static_cast<size_t>(a.kind)), a.last_index ? " last" : "",
              a.source ? " of " + describe(*a.source) : "");
}

std::string describe(const Norm& a) {
  return text("{} {} epsilon={} keeps_input={} {} {}{}", a.centred ? "layer norm" : "rms norm",
              a.shape, a.epsilon, a.keeps_input, a.prologue, a.epilogue, describe_last_result(a));
}

std::string describe(const Conv& a) {
  return text("conv strides={} dilations={} pads={} groups={} {} {}{}", a.strides, a.dilations,
              a.pads, a.groups, describe(a.math), a.epilogue, describe_last_result(a));
}

std::string describe(const Attention& a) {
  static constexpr std::array kNames = {"none", "masked", "nan"};
  return text("attention scale={} zero_rows={}{}", a.scale,
              kNames.at(static_cast<size_t>(a.zero_rows)),
              a.causal_offset ? text(" causal={}", *a.causal_offset) : "") +
         (a.softcap != 0 ? text(" softcap={}", a.softcap) : "") + (a.has_sinks ? " sinks" : "") +
         describe_last_result(a);
}

std::string describe(const Unpack& a) {
  return text("unpack bits={} has_zeros={}", a.bits, a.has_zeros);
}

std::string describe(const Gemv& a) {
  return text("gemv {}{}{}", a.norm ? describe(*a.norm) + " " : "",
              a.packing ? describe(*a.packing) + " " : "", a.epilogue);
}

std::string describe(const CachedAttention& a) {
  return text(
      "cached {} {} of {} at {} and {} appending {} has_bias={} known={}{} window={} {} {} {} {} "
      "{}",
      describe(a.after(a.length.value_or(0))), a.shape, a.kv_heads, a.offsets[0], a.offsets[1],
      a.appended, a.has_bias, a.length.has_value(), a.chains ? " chains" : "", a.window, a.queries,
      a.keys, a.values, a.query_summands, a.key_summands);
}

std::string describe(const GroupedGemm& a) {
  return text("grouped gemm {} {}", a.shape, a.formula);
}

std::string describe(const StateAccess& a) {
  return text("{} state of {} {} at {}", a.stores ? "store" : "load", a.elements, a.dtype,
              a.offset);
}

std::string describe(const Recurrent& a) {
  static constexpr std::array kNames = {"lstm", "gru", "gru linear_before_reset"};
  return text("{}{}", kNames.at(static_cast<size_t>(a.cell)), a.reversed ? " reversed" : "");
}

std::string describe(const Compact& /*a*/) { return "compact"; }
std::string describe(const Suppress& /*a*/) { return "suppress"; }
std::string describe(const If& a) { return text("if {} else {}", a.then_region, a.else_region); }
std::string describe(const Loop& a) { return text("loop {} stacking {}", a.region, a.count); }

std::string describe(const DeltaRule& /*a*/) { return "delta rule"; }

std::string describe(const Scan& a) {
  return text("scan {}{}", a.kind == Folding::kSum ? "sum" : "product",
              a.exclusive ? " exclusive" : "");
}

std::string describe(const Sort& a) {
  return text("sort first {}{}", a.count, a.descending ? " descending" : "");
}

std::string describe(const Scatter& a) {
  return text("scatter {}", a.merge ? info(*a.merge).name : "last");
}

std::string describe(const Enter& a) {
  if (a.kind == Enter::Kind::kState) return text("state {} of {}", a.state, a.region);
  return text("{} of {}", a.kind == Enter::Kind::kCapture ? "capture" : "iteration", a.region);
}

std::string describe(const Control& a) {
  static constexpr std::array kNames = {"if", "else", "end if", "loop", "end loop"};
  return text("{}{}{}", kNames.at(static_cast<size_t>(a.kind)),
              a.states > 0 ? text(" states={}", a.states) : "",
              a.has_condition ? " conditional" : "");
}

template <class Variant>
auto find_epilogue(Variant& attributes) {
  using Result = decltype(&std::get<Gemm>(attributes).epilogue);
  return std::visit(
      [](auto& a) -> Result {
        if constexpr (requires { a.epilogue; }) return &a.epilogue;
        return nullptr;
      },
      attributes);
}

}  // namespace

const Formula* epilogue_of(const Attributes& attributes) { return find_epilogue(attributes); }
Formula* epilogue_of(Attributes& attributes) { return find_epilogue(attributes); }

const Formula* copy_of(const Attributes& attributes) {
  return std::visit(
      [](const auto& a) -> const Formula* {
        if constexpr (requires { a.copy; }) return a.copy ? &*a.copy : nullptr;
        return nullptr;
      },
      attributes);
}

bool finds_range(const Attributes& attributes) {
  return std::visit(
      [](const auto& a) {
        if constexpr (requires { a.finds_range; }) return a.finds_range;
        return false;
      },
      attributes);
}

Math math_of(const Attributes& attributes) {
  return std::visit(
      [](const auto& a) {
        if constexpr (requires { a.math; }) return a.math;
        return Math::kDefault;
      },
      attributes);
}

int own_operand_count(const Attributes& attributes) {
  if (const auto* gemm = std::get_if<Gemm>(&attributes)) return gemm->operand_count();
  if (const auto* gemv = std::get_if<Gemv>(&attributes)) return gemv->operand_count();
  const auto* norm = std::get_if<Norm>(&attributes);
  if (norm == nullptr) return 2;
  int64_t count = 0;
  for (const Formula::Term& term : norm->prologue.terms) {
    if (term.fn == Fn::kInput || term.fn == Fn::kLookup) count = std::max(count, term.integer + 1);
  }
  return static_cast<int>(count);
}

void for_each_size(Attributes& attributes, const std::function<void(Size&)>& visit) {
  const auto in_shape = [&](Shape& shape) {
    for (Size& size : shape) visit(size);
  };
  const auto in_formula = [&](Formula& formula) {
    for (Formula::Term& term : formula.terms) visit(term.size);
  };
  std::visit(
      [&](auto& a) {
        if constexpr (requires { a.shape; }) in_shape(a.shape);
        if constexpr (requires { a.starts; }) in_shape(a.starts);
        if constexpr (requires { a.count; }) visit(a.count);
        if constexpr (requires { a.formula; }) in_formula(a.formula);
        if constexpr (requires { a.prologue; }) in_formula(a.prologue);
        if constexpr (requires { a.epilogue; }) in_formula(a.epilogue);
        if constexpr (requires { a.causal_offset; }) {
          if (a.causal_offset) visit(*a.causal_offset);
        }
        if constexpr (requires { a.appended; }) {
          visit(a.appended);
          if (a.length) visit(*a.length);
          for (Formula* formula : {&a.queries, &a.keys, &a.values}) in_formula(*formula);
        }
        if constexpr (requires { a.source; }) {
          if (a.source) in_shape(a.source->shape);
          if (a.source) in_formula(a.source->formula);
        }
        if constexpr (requires { a.norm; }) {
          if (a.norm) in_formula(a.norm->prologue);
        }
      },
      attributes);
}

std::string to_string(const Attributes& attributes) {
  return std::visit([](const auto& a) { return describe(a); }, attributes);
}

}  // namespace reprise
