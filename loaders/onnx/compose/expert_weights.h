// The weights of ONNX Runtime's MoE and QMoE. They stay as they are stored.
#pragma once

#include "loaders/onnx/import.h"

namespace reprise {

/// One of the operator's three GEMMs, for all the experts.
class Projection {
 public:
  enum Which { kFc1, kFc2, kFc3 };

  /// Fails with kUnsupported on a way of storing weights that is not covered.
  static void check(const NodeReader& in);
  static bool is_given(const NodeReader& in, Which which);
  /// The size between the GEMMs, which only the weights tell.
  static int64_t inner_size(Import& in, int64_t hidden);

  /// `n` and `k` are the sizes of the GEMM.
  Projection(Import& in, Which which, int64_t n, int64_t k);

  /// Rows [tokens, k, K], each by the weights of its expert, with that one's bias.
  Value* operator()(Value* experts, Value* rows) const;

 private:
  /// The order of the codes. kCutlass is that of the mixed-input GEMM for sm_80.
  enum class Order { kByRow, kByColumn, kCutlass };

  Order stored_order() const;
  Value* shaped(size_t index, Shape each) const;
  // These are at a position of [experts, N, K].
  Expr code() const;
  Expr integer_weight() const;
  Expr float8_weight() const;
  Expr float4_weight() const;
  Expr weight() const;

  Import& in_;
  Which which_;
  int64_t n_, k_, bits_;
};

}  // namespace reprise
