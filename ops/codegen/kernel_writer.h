#pragma once

#include "ops/codegen/config_writer.h"
#include "ops/codegen/launch.h"
#include "ops/codegen/mma.h"

namespace reprise {

/// How a kernel sees the shape of a formula: the axes before `split` make its rows, and the others
/// its columns. A thread works on `width` neighbouring columns at once.
struct Frame {
  Shape shape;
  int split;
  int64_t width;

  Size rows() const { return product(std::span(shape).first(split)); }
  Size columns() const { return product(std::span(shape).subspan(split)); }
};

/// The widest of 8, 4, 2 and 1 that is at most `most` and always divides `columns`.
int64_t vector_width(const Size& columns, int64_t most = 8);

/// Writes the Config of a step's kernel, with its Args and formulas, and collects the launch's
/// arguments. Sizes that the model leaves open are arguments, so new ones need no new kernel.
class KernelWriter : public ConfigWriter {
 public:
  explicit KernelWriter(const Problem& problem);

  /// Members of Args. Each returns the expression that reads it.
  std::string size(std::string_view name, const Size& size);
  /// A field, even for a constant.
  std::string number(std::string_view name, const Size& value);
  std::string real(std::string_view name, double value, DType dtype = DType::kFloat32);
  std::string input(std::string_view name, const Operand& operand);
  std::string output(std::string_view name, const Operand& operand);
  std::string pointer(std::string_view name, std::string_view element_type, Address address);
  /// `out`, and `out_pitch` from one of its rows to the next.
  void output_rows(const Operand& out);

  /// What prefetch_next_weights() reads: the start of the next GEMM's weights.
  void next_weights();

  /// A struct that evaluates `formula` over the step's inputs. ops/device/formula.h has its
  /// interface.
  void formula(std::string_view name, const Formula& formula, const Frame& frame);

  /// The formula `Copy`, which is void if the step makes none, and else `copy` and `copy_pitch`.
  /// Also what RangeFinder needs.
  void last_result(const Frame& frame);

  /// As mma_source() describes it.
  void mma(std::string_view name, const Mma& mma, int64_t wgmma_n = 0) {
    declare(mma_source(name, mma, wgmma_n));
  }
  /// The kernel's next parameter after Args.
  void tensor_map(TensorMap map) { tensor_maps_.push_back(std::move(map)); }

  /// `file`, under ops/primitives/, holds the template `kernel`.
  KernelLaunch finish(std::string_view file, std::string_view kernel);

 private:
  friend class FormulaWriter;
  std::string field(std::string_view type, std::string_view name, Word word);
  /// A literal, or a field made for the purpose.
  std::string spell(const Size& size);

  const Problem& problem_;
  std::string args_, formulas_;
  std::vector<Word> words_;
  std::vector<TensorMap> tensor_maps_;
  std::optional<size_t> prefetch_word_;
  std::vector<Size> spelt_;
};

}  // namespace reprise
