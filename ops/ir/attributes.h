// What each primitive computes. Its rules are in its folder's schema.cpp.
//
// An op's own operands come first among its inputs, and those that only its formulas read follow.
// A formula's elementwise inputs have the shape of the result. Every result is dense.
//
// A *copy* is a last result, such as the first one quantised. Its formula reads only that first
// result, which need not be rounded yet, as its core. An op that *finds its range* has no copy. Its
// last result is float32 [kRangeSlots, 2], whose extremes are those of its first result and 0.
#pragma once

#include <bit>
#include <variant>

#include "ops/ir/constant.h"
#include "ops/primitives/map/formula.h"
#include "ops/primitives/recurrent/device/cell.h"
#include "ops/primitives/reduce/device/fold.h"

namespace reprise {

/// The model's input number `port`.
struct Input {
  int port;
  DType dtype;
  Shape shape;
};

/// A constant tensor.
struct Weight {
  ConstantPtr constant;
};

/// The same elements under other indices. It ends up as strides in its users, or else as a copy.
struct View {
  enum class Kind { kReshape, kTranspose, kSlice, kBroadcast };
  Kind kind;
  Shape shape;            // of the result
  std::vector<int> axes;  // transpose: the input's axis for each of the result's
  Shape starts;           // slice: for each axis
  Dims steps;
};

/// A formula for each element: elementwise arithmetic, copies, gathers, concatenation and windows.
struct Map {
  Shape shape;
  Formula formula;
};

/// Folds the last axis away. Sums and means of 16-bit floats accumulate in float32.
struct Reduce {
  using Kind = Folding;
  Kind kind;
  bool last_index = false;  // which of equal extremes an index names
  /// Only in a program: a map that is folded as it is computed. The step's inputs are the map's.
  std::optional<Map> source;
};

/// Along the last axis.
struct Softmax {
  bool log = false;
  bool zero_masked_rows = false;  // a row that is minus infinity throughout gives zeros, not NaN
};

/// Along the last axis: epilogue((x - mean) / sqrt(variance + epsilon)), where x is the prologue's
/// value. RmsNorm is the form that is not centred. With `keeps_input`, x is a second result.
struct Norm {
  Shape shape;
  bool centred;
  double epsilon;
  Formula prologue, epilogue;
  bool keeps_input = false;
  std::optional<Formula> copy;
  bool finds_range = false;
};

/// Quantises each row of X [..., K] over its own range. It gives the codes, float32 scales [..., 1]
/// and, for uint8, zero points as DynamicQuantizeLinear does. FP8 is symmetric, and has none.
/// If X is one row, a second input may be the range that its maker found.
struct Quantise {
  static constexpr int64_t kRangeSlots = 128;  // so that few warps contend for each

  DType codes;
};

/// The dtypes in which GEMMs and convolutions take quantised operands. Their scales and zero points
/// are in the epilogue. The weights are constant, signed if they are integers, and in one group.
inline bool is_quantised(DType dtype) {
  return dtype == DType::kInt8 || dtype == DType::kUInt8 || dtype == DType::kFloat8E4M3FN;
}
/// Its K, or its channels, must come to a multiple of this before a kernel is chosen.
constexpr int64_t kQuantisedKMultiple = 16;
/// The weights that go with such an operand, or any other.
inline DType weights_dtype(DType a) { return a == DType::kUInt8 ? DType::kInt8 : a; }
/// The core of the epilogue.
inline DType core_dtype(DType a) {
  return !is_quantised(a) ? a : is_float(a) ? DType::kFloat32 : DType::kInt32;
}

/// How a GPU may multiply float32 operands.
enum class Math {
  kDefault,  // as accurately as float32 does: see ops/device/split.h
  kIeee,     // by FMA instructions alone
  kTf32,
};

/// epilogue(A Bᵀ), for A [..., M, K] and B [N, K] or [..., N, K]. A *gated* epilogue, such as
/// SwiGLU, makes N / 2 columns: each from its own and from its partner, which is N / 2 further on.
struct Gemm {
  Formula epilogue;
  Math math = Math::kDefault;
  std::optional<Formula> copy;  // these only with quantised operands, and no gate
  bool finds_range = false;
  /// If not 0, a third operand [K / block, N] scales the sums of each block, into a float32 core.
  int64_t block = 0;

  int operand_count() const { return block > 0 ? 3 : 2; }
  /// A block holds whole MMAs, and divides a K tile or holds whole ones.
  static bool supports_block(int64_t k) { return k == 32 || k == 64 || k % 128 == 0; }
};

/// Weights (code - zero) × scale, from rows of 4-bit or 8-bit codes, low bits first. Each *piece*
/// of a row has a scale and a zero, which is by default half the range. It is never folded, so the
/// weights stay packed on the device.
struct Unpack {
  static constexpr int64_t kPieceBytes = 16;
  int bits;
  bool has_zeros;

  /// The length of a row of scales or zeros, which is padded to whole vectors.
  static int64_t factors_for(int64_t row_bytes) { return round_up(row_bytes / kPieceBytes, 8); }
};

/// A Gemm of a few rows with constant weights. It can normalise the rows first. FP8 weights meet
/// 16-bit rows. It can take Unpack's operands in place of the weights, and then any number of rows.
struct Gemv {
  std::optional<Norm> norm;
  std::optional<Unpack> packing;
  Formula epilogue;

  int operand_count() const { return !packing ? 2 : packing->has_zeros ? 4 : 3; }
  /// Whether A's rows suit the GEMV kernel, which reads the weights again for every eight.
  static bool has_few_rows(const Shape& a, bool packed) {
    return is_static(a) && product(a).hint() <= (packed ? 32 : 8) * a.back().hint();
  }
  static bool supports(DType dtype, int64_t k, bool packed) {
    constexpr int64_t kMostK = 28672;  // a row must fit in shared memory
    return (packed ? dtype == DType::kFloat16 : is_half_width(dtype)) && k % 8 == 0 && k <= kMostK;
  }
};

/// Each row of A [..., K] times the weights [N, K] of its group, such as an expert, which a second
/// input [...] names. The weights are a formula, so packed ones are never expanded in memory.
struct GroupedGemm {
  enum Slot { kA, kGroups };

  Shape shape;      // of the weights: [groups, N, K]
  Formula formula;  // it reads its inputs by lookups alone
};

/// Channels last: epilogue(X ⋆ W), for X [N, spatial..., C] and W [O, window..., C / groups], with
/// two or three spatial axes. Each is padded alike at both ends.
struct Conv {
  Dims strides, dilations, pads;
  int64_t groups = 1;
  Formula epilogue;
  Math math = Math::kDefault;
  std::optional<Formula> copy;  // these only with quantised operands
  bool finds_range = false;

  /// One small two-dimensional filter for each channel. Such weights may also lie filters
  /// innermost.
  bool is_depthwise(const Shape& weights) const {
    return weights.size() == 4 && weights[0] == groups && weights[3] == 1 &&
           weights[1].hint() * weights[2].hint() <= 128;
  }
};

/// Which of an attention's rows give zeros rather than NaN: those with no visible key, or all.
enum class ZeroRows { kNone, kMasked, kAllNan };

/// softmax(scale Q Kᵀ + bias) V in a 16-bit float or in float32, for Q [B, H, M, D], K and V [B, G,
/// N, D], where G divides H (GQA), and an optional bias [B, H, M, N] of any float type. The result
/// is [B, M, H, D].
///
/// With spans [B, 3] of int32, the sequences are *packed*: Q, K, V and the result have one batch of
/// T rows. A span gives a sequence's first row there, its first position in the bias, and its
/// length.
struct Attention {
  enum Slot { kBias = 3, kSpans };

  double scale;
  ZeroRows zero_rows = ZeroRows::kNone;
  std::optional<Size> causal_offset;  // query i sees the keys up to i + offset
  double softcap = 0;  // if not 0, a scaled score s becomes softcap tanh(s / softcap)
  /// A last input [H] of float32 gives the score of one more key, which has no value.
  bool has_sinks = false;
  std::optional<Formula> copy;
  bool finds_range = false;

  bool has(Slot slot, size_t inputs) const { return inputs > slot + (has_sinks ? 1U : 0U); }

  static bool supports_head_size(const Size& size) {
    return size.is_constant() && size.is_multiple_of(8) && size.hint() <= 256;
  }
  static bool supports(DType dtype, const Size& head_size) {
    return supports_head_size(head_size) &&
           (is_half_width(dtype) || (dtype == DType::kFloat32 && head_size.hint() <= 128));
  }
};

/// Attention to a paged KV cache, to which it first appends new keys and values. The block table
/// lists the addresses of blocks, each of which holds kBlockTokens positions of every layer. A row
/// of the sequence table [B, 2] gives where a sequence's blocks begin in that list, and how many
/// keys they hold. A row that begins below 0 only pads the batch.
struct CachedAttention {
  enum Slot { kBlockTable, kSequenceTable, kBias };
  static constexpr int64_t kBlockTokens = 16;

  Shape shape;  // of the queries
  int64_t kv_heads;
  /// Where a block has this layer's keys and values, in bytes. Each is [G, kBlockTokens, D].
  std::array<int64_t, 2> offsets;
  Size appended;
  std::optional<Size> length;  // what the table says, if there is one sequence
  double scale;
  ZeroRows zero_rows;
  bool causal, has_bias = false;
  Formula queries, keys, values;
  /// The core of `queries` or of `keys` is the float32 sum of these along the head, for an RmsNorm.
  Formula query_summands, key_summands;
  double softcap = 0;
  bool has_sinks = false;
  /// Neighbouring rows whose blocks begin at the same place are successive tokens of one sequence.
  /// Each sees the keys that those before it append. There are at most 16 rows.
  bool chains = false;
  /// If not 0, the bias hides from each query all but so many keys, which end with its own. Blocks
  /// that the first query does not see are never read.
  int64_t window = 0;

  /// The threads that share a head, with eight elements each, then add up by shuffles.
  bool can_sum_heads() const { return std::has_single_bit(static_cast<uint64_t>(shape[3].hint())); }
  int sinks_slot() const { return has_bias ? kBias + 1 : kBias; }
  Shape kv_shape(const Size& positions) const { return {shape[0], kv_heads, positions, shape[3]}; }
  Shape appended_shape() const { return kv_shape(appended == 0 ? 1 : appended); }
  /// What is left to do once a cache of `past` keys has the new ones.
  Attention after(const Size& past) const {
    return {scale, zero_rows, causal ? std::optional(past) : std::nullopt, softcap, has_sinks};
  }
};

/// Loads or stores one recurrent state [B, elements] of a decoder. Its first inputs are
/// CachedAttention's tables, where the address of a sequence's states comes before its blocks. A
/// store also takes the state, and then any load that it must follow. Its result [B] has no
/// meaning.
struct StateAccess {
  enum Slot { kState = CachedAttention::kSequenceTable + 1 };

  DType dtype;
  int64_t elements;
  int64_t offset;  // in bytes
  bool stores = false;

  int64_t bytes() const { return elements * size_of(dtype); }
};

/// The steps of an LSTM or GRU layer, for D directions, G gates and H hidden units. X [T, B, D G H]
/// is the inputs' share of the gates. The recurrent weights are [D, G H, H], their bias [D, G H],
/// the lengths [1, B], and the first states [D, B, H]. It gives Y [T, B, D, H], which is zero past
/// a sample's length, and then the last states.
struct Recurrent {
  enum Slot { kX, kWeights, kBias, kLengths, kFirstH, kFirstC };

  Cell cell;
  bool reversed = false;  // a second direction always is

  static bool supports(Cell cell, DType dtype, int64_t hidden) {
    constexpr int64_t kMostWeights = 4 * 320 * 320;  // a cluster's registers hold most of these
    return (is_half_width(dtype) || dtype == DType::kFloat32) && hidden > 0 &&
           hidden <= kMostWeights / gates_of(cell) / hidden;
  }
};

/// Linear attention, as a recurrence over a float32 state S [B, H, K, V]. For each of T tokens:
///
///     S = decay S,   S += kᵀ beta (v - k S),   y = q S
///
/// Keys and decays are [B, H, T, K], values and betas [B, H, T, V], and queries [B, G H, T, K].
/// With no betas, S += kᵀ v. It gives Y [B, T, G H, V] in float32, and the last state.
struct DeltaRule {
  enum Slot { kQueries, kKeys, kValues, kState, kDecays, kBetas };
};

/// Running sums or products along the last axis. 16-bit floats accumulate in float32.
struct Scan {
  Folding kind;
  bool exclusive = false;  // an element's own value is left out
};

/// For booleans [N]: the positions [N] of the true ones, and their count. The positions past that
/// count are unspecified.
struct Compact {};

/// The positions of the `count` least elements along the last axis, in order. Equal elements keep
/// their order, and NaN is greater than any number.
struct Sort {
  Size count;
  bool descending = false;
};

/// Data [B, R, W], with updates [B, C, W] written to the rows that targets [B, C] name. A target
/// out of range is passed over. Updates of one row are merged in a fixed order, or else the last
/// stays.
struct Scatter {
  std::optional<Fn> merge;  // add, mul, min or max
};

/// Greedy non-maximum suppression, for boxes [B, N, 4] as their low and high corners, an order
/// [B, C, N] to try them in, and whether each place in that order is eligible; then two scalars:
/// the greatest overlap allowed and the most boxes to keep. Gives whether each place is kept.
struct Suppress {};

/// A value as a region sees it. A region is a branch or a loop's body: the ops that depend on its
/// Enter ops and lead to its If or Loop. Regions are numbered outer before inner, from 1.
struct Enter {
  enum class Kind {
    kCapture,    // the input itself
    kState,      // the input at first, and then what the last iteration left
    kIteration,  // the number of iterations so far; it has no input
  };
  int region;
  Kind kind = Kind::kCapture;
  int state = 0;
};

/// Its inputs are a condition and the results of each branch. Only the chosen branch runs.
struct If {
  int outer, then_region, else_region;
};

/// Its inputs are the iteration, a limit to that, the states, their next values, and then rows. It
/// gives the number of iterations, the last states, and for each row a stack of `count` of them.
struct Loop {
  int outer, region;
  int states;
  bool has_condition;  // the first state; the loop ends once it is false
  Size count;
};

/// What If and Loop become in a program: steps that bracket those of their regions.
struct Control {
  enum class Kind { kIf, kElse, kEndIf, kLoop, kEndLoop };
  Kind kind;
  int states = 0;
  bool has_condition = false;
};

struct CustomNode;

/// An operator that the host program has registered. It is never folded.
struct Custom {
  std::shared_ptr<const CustomNode> node;
  std::string description;  // its name and attributes
};

using Attributes =
    std::variant<Input, Weight, View, Map, Reduce, Softmax, Norm, Quantise, Gemm, Unpack, Gemv,
                 GroupedGemm, Conv, Attention, CachedAttention, StateAccess, Recurrent, DeltaRule,
                 Scan, Compact, Sort, Scatter, Suppress, Enter, If, Loop, Control, Custom>;

/// The epilogue of a primitive that has one, else null.
const Formula* epilogue_of(const Attributes& attributes);
Formula* epilogue_of(Attributes& attributes);
/// The formula of its copy, if it makes one, else null.
const Formula* copy_of(const Attributes& attributes);
bool finds_range(const Attributes& attributes);
/// The math of a primitive that has a choice, else the default.
Math math_of(const Attributes& attributes);
/// How many of the op's inputs are its own operands, for a primitive with an epilogue.
int own_operand_count(const Attributes& attributes);
/// Calls `visit` on each Size in the attributes.
void for_each_size(Attributes& attributes, const std::function<void(Size&)>& visit);
/// Spells out every field, so that equal text means equal attributes.
std::string to_string(const Attributes& attributes);

}  // namespace reprise
