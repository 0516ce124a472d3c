#include "ops/codegen/kernel_writer.h"

#include <algorithm>

#include "runtime/support/text.h"

namespace reprise {
namespace {

// A caller's booleans may be any byte.
const char* stored_type(DType dtype) {
  return dtype == DType::kBool ? "uint8_t" : type_name(dtype);
}

bool needs_wide_indices(const Problem& problem) {
  constexpr int64_t kMost = INT32_MAX - (1 << 24);  // leaves room for a last, partial tile
  const auto is_large = [&](const Operand& x) {
    return !problem.is_at_most(product(x.shape), kMost) ||
           !problem.is_at_most(product(problem.buffers[x.buffer].type.shape), kMost);
  };
  const auto* reduce = std::get_if<Reduce>(&problem.step.attributes);
  if (reduce != nullptr && reduce->source &&
      !problem.is_at_most(reduce->source->shape.back(), kMost))
    return true;
  return std::ranges::any_of(problem.step.inputs, is_large) ||
         std::ranges::any_of(problem.step.outputs, is_large);
}

}  // namespace

int64_t vector_width(const Size& columns, int64_t most) {
  int64_t width = 8;
  while (width > 1 && (width > most || !columns.is_multiple_of(width))) width /= 2;
  return width;
}

KernelWriter::KernelWriter(const Problem& problem) : problem_(problem) {
  alias("Index", needs_wide_indices(problem) ? DType::kInt64 : DType::kInt32);
  number("starts_next_early", 0);  // first, for KernelLaunch::start_next_early()
}

std::string KernelWriter::field(std::string_view type, std::string_view name, Word word) {
  args_ += text("  alignas(8) {} {};\n", type, name);
  words_.push_back(word);
  return text("args.{}", name);
}

std::string KernelWriter::size(std::string_view name, const Size& size) {
  if (!size.is_constant()) return number(name, size);
  args_ += text("  static constexpr Index {} = {};\n", name, size.hint());
  return text("args.{}", name);
}

std::string KernelWriter::number(std::string_view name, const Size& value) {
  return field("Index", name, value);
}

std::string KernelWriter::real(std::string_view name, double value, DType dtype) {
  if (dtype == DType::kFloat64) return field("double", name, bits_as<int64_t>(value));
  return field("float", name, int64_t{bits_as<uint32_t>(static_cast<float>(value))});
}

std::string KernelWriter::pointer(std::string_view name, std::string_view element_type,
                                  Address address) {
  return field(text("{}*", element_type), name, address);
}

std::string KernelWriter::input(std::string_view name, const Operand& operand) {
  return pointer(name, text("const {}", stored_type(operand.dtype)), problem_.address(operand));
}

std::string KernelWriter::output(std::string_view name, const Operand& operand) {
  return pointer(name, type_name(operand.dtype), problem_.address(operand));
}

void KernelWriter::output_rows(const Operand& out) {
  output("out", out);
  size("out_pitch", out.is_dense() ? out.dim(-1) : out.merged_stride(0, out.rank() - 1).value());
}

void KernelWriter::last_result(const Frame& frame) {
  const bool has_range = finds_range(problem_.step.attributes);
  constant("kRangeSlots", has_range ? Quantise::kRangeSlots : 0);
  if (has_range) pointer("ranges", "uint32_t", problem_.address(problem_.step.outputs.back()));
  const Formula* copy = copy_of(problem_.step.attributes);
  if (copy == nullptr) return declare("using Copy = void;\n");
  output("copy", problem_.step.outputs.back());
  size("copy_pitch", frame.columns());
  formula("Copy", *copy, frame);
}

void KernelWriter::next_weights() {
  prefetch_word_ = words_.size();
  pointer("next_weights", "const char", {});
  number("next_bytes", 0);
}

std::string KernelWriter::spell(const Size& size) {
  if (size.is_constant()) return text("Index({})", size.hint());
  const auto index = std::ranges::find(spelt_, size) - spelt_.begin();
  if (index < std::ssize(spelt_)) return text("args.size{}", index);
  spelt_.push_back(size);
  return number(text("size{}", index), size);
}

KernelLaunch KernelWriter::finish(std::string_view file, std::string_view kernel) {
  declare(text("\nstruct Args {{\n{}}};\n{}", args_, formulas_));
  return {.source = source(text("ops/primitives/{}", file), kernel, tensor_maps_.size()),
          .words = std::move(words_),
          .tensor_maps = std::move(tensor_maps_),
          .prefetch_word = prefetch_word_};
}

}  // namespace reprise
