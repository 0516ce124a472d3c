// How a step runs on a GPU, as plain data. Nothing here needs CUDA, so plans are made and tested
// without it. Sizes stay expressions, so one launch serves all that pass its plan's guards.
#pragma once

#include <array>

#include "ops/external/kernel.h"
#include "ops/ir/program.h"
#include "runtime/jit/arch.h"
#include "runtime/jit/kernel_source.h"

namespace reprise {

/// What a plan needs to know of a device.
struct Target : ArchSpec {
  std::shared_ptr<const ExternalKernels> external;

  bool is_cpu() const { return architecture == 0; }
};

struct Address {
  static constexpr int kNowhere = -1;
  static constexpr int kStatusWord = -2;
  static constexpr int kCancelFlag = -3;
  /// Not memory: the handle of the conditional node that a Control step decides.
  static constexpr int kCondition = -4;

  int buffer = kNowhere;
  Size offset;  // in bytes
};

/// One eight-byte field of a kernel's Args.
using Word = std::variant<Size, Address>;

/// A TMA descriptor, whose swizzle is as wide as its box. Axes are innermost first.
struct TensorMap {
  /// A box is then `pixels` window positions of box[0] channels, for a tensor [C, W, H, N].
  struct Im2col {
    std::array<int, 2> lower, upper, steps;
    int64_t pixels;
  };
  Address address;
  Shape sizes;
  Shape strides;  // in elements, from the second axis on
  Dims box;
  std::optional<Im2col> im2col;
  DType dtype = DType::kFloat16;
  bool rounds_to_tf32 = false;
};

/// One of our kernels. It takes Args, then each tensor map, and waits for its predecessors itself.
struct KernelLaunch {
  KernelSource source;
  std::array<Size, 3> grid{1, 1, 1};
  int64_t most_blocks = INT64_MAX;  // along x, for a persistent kernel
  int64_t threads = 0;
  int64_t cluster = 1;  // blocks along x
  int64_t shared_bytes = 0;
  std::vector<Word> words;
  std::vector<TensorMap> tensor_maps;
  /// If it pulls the next GEMM's weights into the L2 cache: the word for their address, which that
  /// for their size follows. The plan fills both in.
  std::optional<size_t> prefetch_word;
  /// If it gains from an early start: the shared memory with which no two blocks fit on an SM.
  int64_t spread_bytes = 0;
  int64_t most_spread_blocks = 0;  // up to which it takes that; the plan sets it

  /// Lets the next kernel start before this one's inputs are ready. KernelWriter adds the word.
  void start_next_early() { words.at(0) = Size(1); }

  std::array<int64_t, 3> grid_at(Symbols symbols) const {
    return {std::min(grid[0].evaluate(symbols), most_blocks), grid[1].evaluate(symbols),
            grid[2].evaluate(symbols)};
  }
  int64_t shared_bytes_at(const std::array<int64_t, 3>& blocks) const {
    const bool is_spread = blocks[0] * blocks[1] * blocks[2] <= most_spread_blocks;
    return std::max(shared_bytes, is_spread ? spread_bytes : 0);
  }
};

/// What the libraries can fuse: relu(result + bias + residual), each part optional.
struct LibraryEpilogue {
  Address bias, residual;
  bool relu = false;
};

struct Workspace {
  Address address;
  int64_t bytes;
};

constexpr int64_t kPrefetchedBytes = 12 << 20;  // a quarter of the L2 cache

/// out = A Bᵀ through cuBLASLt.
struct LtMatmul {
  struct Matrix {
    Address address;
    bool is_k_major;
    Size pitch, batch_stride;
  };
  DType dtype;
  Math math;
  Size batch, m, n, k;
  Matrix a, b;
  Address out;
  Workspace workspace;
  LibraryEpilogue epilogue;
};

/// A channels-last convolution through cuDNN.
struct CudnnConv {
  DType dtype;
  Conv geometry;
  Dims x_shape, w_shape, out_shape;
  Address x, w, out;
  Workspace workspace;
  LibraryEpilogue epilogue;
};

/// out = A Bᵀ through CUTLASS.
struct CutlassGemm {
  const CutlassKernel* kernel;
  CutlassOperands sizes;  // without their pointers
  Address a, b, out;
  LibraryEpilogue epilogue;
};

/// A kernel from a manifest.
struct CubinLaunch {
  std::shared_ptr<const CubinKernel> kernel;
  std::array<int64_t, 3> grid;
  bool starts_early;        // by PDL
  std::vector<Word> words;  // one for each parameter
};

/// What a custom operator puts on a stream.
struct CustomLaunch {
  struct Argument {
    DType dtype;
    Dims shape;
    Address address;
  };
  std::shared_ptr<const CustomNode> node;
  std::vector<Argument> inputs, outputs;
};

/// The CPU device runs the step itself.
struct CpuLaunch {};

struct Launch {
  std::string backend, kernel;
  std::variant<CpuLaunch, KernelLaunch, LtMatmul, CudnnConv, CutlassGemm, CubinLaunch, CustomLaunch>
      work;
};

/// A step at the sizes of one request.
struct Problem {
  const Step& step;
  int number;  // of the step, for the status word
  Symbols symbols;
  const Target& target;
  std::vector<Buffer>& buffers;
  /// What the launches assume of the sizes.
  Guards& guards;

  template <class T>
  const T& as() const {
    return std::get<T>(step.attributes);
  }
  /// For a choice that decides only the speed.
  int64_t estimate(const Size& size) const { return size.evaluate(symbols); }
  /// The launches then serve no other value.
  int64_t fix(const Size& size) const { return guards.fix(size); }
  bool is_at_most(const Size& size, int64_t most) const { return !guards.less(most, size); }
  static Address address(const Operand& x) { return {x.buffer, x.offset * size_of(x.dtype)}; }
  bool is_constant(const Operand& x) const { return buffers[x.buffer].constant != nullptr; }

  /// Memory that lasts for this step.
  Operand scratch(const Type& type) const {
    buffers.push_back({Buffer::Kind::kTemporary, type});
    return Operand::dense(type, static_cast<int>(buffers.size()) - 1);
  }
  /// A buffer for another form of the step's weights. A device holds only those that launches read.
  int packed_weights(const ConstantPtr& packed) const {
    buffers.push_back(
        {Buffer::Kind::kConstant, Type{packed->dtype, to_shape(packed->shape)}, -1, packed});
    return static_cast<int>(buffers.size()) - 1;
  }
  Problem with_step(const Step& other) const {
    return {other, number, symbols, target, buffers, guards};
  }
};

/// One way to run a step. Whatever the dynamic sizes, one name stands for the same kernel source.
struct Candidate {
  std::string backend, kernel;
  std::function<std::vector<Launch>(const Problem&)> build;
  /// A library call cannot be patched for each request, so it must not touch a caller's memory.
  bool calls_library = false;
  /// It runs only where the tuner has checked it, or where the user names it.
  bool is_external = false;

  std::string name() const { return backend + "/" + kernel; }
};

constexpr const char* kOwnBackend = "reprise";

/// A candidate that is one launch of one of our kernels.
inline Candidate own_kernel(const std::string& kernel,
                            std::function<KernelLaunch(const Problem&)> make) {
  return {kOwnBackend, kernel, [kernel, make = std::move(make)](const Problem& problem) {
            return std::vector<Launch>{{kOwnBackend, kernel, make(problem)}};
          }};
}

}  // namespace reprise
