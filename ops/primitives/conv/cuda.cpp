#include <algorithm>

#include "ops/codegen/kernel_writer.h"
#include "ops/codegen/library_call.h"
#include "ops/primitives/gemm/hopper.h"
#include "ops/primitives/gemm/multistage.h"
#include "ops/primitives/map/cuda.h"
#include "ops/primitives/primitives.h"
#include "runtime/support/error.h"

namespace reprise {
namespace {

Window window_of(const Problem& problem) {
  const auto& conv = problem.as<Conv>();
  const Operand& w = problem.step.inputs[1];
  const auto small = [](int64_t value) {
    return static_cast<int>(std::min<int64_t>(value, INT32_MAX));
  };
  return {small(w.dim(2).hint()), small(w.dim(1).hint()),   small(conv.strides[1]),
          small(conv.strides[0]), small(conv.dilations[1]), small(conv.dilations[0]),
          small(conv.pads[1]),    small(conv.pads[0])};
}

Size pixel_pitch(const Operand& x) {
  return x.is_dense() ? x.dim(-1) : x.merged_stride(0, x.rank() - 1).value();
}

SourceOfA im2col_a(const Problem& problem) {
  const Operand& x = problem.step.inputs[0];
  const Shape& shape = x.shape;
  const Size pitch = pixel_pitch(x);
  Window w = window_of(problem);
  int64_t channels = problem.fix(shape[3]);
  Size width = shape[2];
  if (channels % block_k(problem) != 0 && w.pad_x == 0 && w.dilation_x == 1 && x.is_dense()) {
    // A line of the window is contiguous, so it can count as one wide pixel that overlaps the next.
    channels *= w.width;
    width += 1 - w.width;
    w.width = 1;
  }
  const TensorMap::Im2col reach{
      {-w.pad_x, -w.pad_y},
      {w.pad_x - (w.width - 1) * w.dilation_x, w.pad_y - (w.height - 1) * w.dilation_y},
      {w.stride_x, w.stride_y}};
  return {TensorMap{problem.address(x),
                    {channels, width, shape[1], shape[0]},
                    {pitch, shape[2] * pitch, shape[1] * shape[2] * pitch},
                    {},
                    reach},
          channels, w};
}

/// For groups in one dimension. The groups stand in for the image's lines, so TMA gives zeros past
/// a group's last channel.
SourceOfA grouped_a(const Problem& problem) {
  const Operand& x = problem.step.inputs[0];
  const Shape& shape = x.shape;
  const int64_t groups = problem.as<Conv>().groups;
  const int64_t channels = problem.fix(shape[3]) / groups;
  const Size pitch = pixel_pitch(x);
  const Window w = window_of(problem);
  const TensorMap::Im2col reach{
      {-w.pad_x, 0},
      {w.pad_x - (w.width - 1) * w.dilation_x, static_cast<int>(1 - groups)},
      {w.stride_x, 1}};
  return {TensorMap{problem.address(x),
                    {channels, shape[2], groups, shape[0]},
                    {pitch, channels, shape[2] * pitch},
                    {},
                    reach},
          channels, w, problem.step.inputs[1].dim(0).hint() / groups};
}

MultistageOperands gathered_operands(const Problem& problem) {
  const Operand& x = problem.step.inputs[0];
  const Operand& w = problem.step.inputs[1];
  const int64_t groups = problem.as<Conv>().groups;
  const int64_t n = w.dim(0).hint() / groups;
  const Size k = product(std::span(w.shape).subspan(1));
  const Size pixels = product(std::span(problem.step.outputs[0].shape).first(3));
  return {Matrices{groups, pixels, k, w.dim(3), pixel_pitch(x), 1},
          Matrices{groups, n, k, k * n, k, 1}, window_of(problem)};
}

/// The multistage kernel's coordinates have 32 bits.
bool suits_multistage(const Problem& problem) {
  constexpr int64_t kFarthest = 1 << 28;
  const auto& conv = problem.as<Conv>();
  const Operand& x = problem.step.inputs[0];
  const Operand& w = problem.step.inputs[1];
  if (x.rank() != 4 || (x.dtype != DType::kFloat32 && !is_quantised(x.dtype)) ||
      conv.math != Math::kDefault || conv.is_depthwise(w.shape) ||
      product(w.shape).hint() > kFarthest)
    return false;
  return std::ranges::all_of(std::array{0, 1}, [&](int axis) {
    return std::max(conv.strides[axis], conv.dilations[axis]) <= kFarthest &&
           problem.is_at_most(x.dim(axis + 1), kFarthest - 2 * conv.pads[axis]);
  });
}

/// The limits are those of an im2col tensor map.
bool suits_tensor_map(const Problem& problem) {
  const Operand& x = problem.step.inputs[0];
  const int64_t groups = problem.as<Conv>().groups;
  if (x.rank() != 4 || !problem.step.inputs[1].dim(3).is_multiple_of(16 / size_of(x.dtype)))
    return false;
  const Window w = window_of(problem);
  if (groups > 1 && (x.dim(1) != 1 || w.pad_y != 0)) return false;
  return std::max(w.stride_x, w.stride_y) <= 8 &&
         std::max<int64_t>({groups, w.pad_x, w.pad_y, int64_t{w.width - 1} * w.dilation_x,
                            int64_t{w.height - 1} * w.dilation_y}) <= 127;
}

std::vector<Launch> through_cudnn(const Problem& problem) {
  const Operand& x = problem.step.inputs[0];
  const Operand& w = problem.step.inputs[1];
  for (const int slot : {0, 1}) {
    const Operand& strided = problem.step.inputs[slot];
    if (strided.is_dense()) continue;
    Step step = problem.step;
    step.inputs[slot] = problem.scratch(strided);
    std::vector<Launch> launches = through_cudnn(problem.with_step(step));
    launches.insert(launches.begin(), copy_launch(problem, strided, step.inputs[slot]));
    return launches;
  }
  const LibraryFuses with_bias_and_relu = [](const LibraryEpilogue& e) {
    return e.relu && is_given(e.bias);
  };
  const LibraryFuses nothing = [](const LibraryEpilogue&) { return false; };
  return call_library(
      problem,
      x.rank() == 4 && problem.as<Conv>().groups == 1 && x.dtype != DType::kFloat64
          ? with_bias_and_relu
          : nothing,
      [&](const Address& out, const LibraryEpilogue& epilogue) {
        const Shape& result = problem.step.outputs[0].shape;
        return Launch{
            "cudnn", "conv",
            CudnnConv{x.dtype, problem.as<Conv>(), problem.guards.fix(x.shape),
                      problem.guards.fix(w.shape), problem.guards.fix(result), problem.address(x),
                      problem.address(w), out,
                      workspace_for(problem, product(x.shape) + product(w.shape) + product(result)),
                      epilogue}};
      });
}

KernelLaunch depthwise_kernel(const Problem& problem, int64_t run) {
  constexpr int64_t kThreads = 128;
  const Operand& x = problem.step.inputs[0];
  const Operand& out = problem.step.outputs[0];
  const Frame frame{out.shape, 3, vector_width(out.dim(3), 8 / size_of(x.dtype))};
  KernelWriter writer(problem);
  declare_window(writer, window_of(problem));
  writer.constant("kThreads", kThreads);
  writer.constant("kRun", run);
  writer.alias("Element", x.dtype);
  writer.input("x", x);
  writer.size("x_pitch", pixel_pitch(x));
  writer.input("weights", problem.step.inputs[1]);
  writer.size("filter_stride", problem.step.inputs[1].stride(0));
  writer.size("tap_stride", problem.step.inputs[1].merged_stride(1, 3).value());
  writer.output_rows(out);
  writer.size("images", x.dim(0));
  writer.size("height", x.dim(1));
  writer.size("width", x.dim(2));
  writer.size("out_height", out.dim(1));
  writer.size("out_width", out.dim(2));
  writer.size("channels", out.dim(3));
  writer.formula("Epilogue", problem.as<Conv>().epilogue, frame);
  KernelLaunch launch = writer.finish("conv/device/depthwise.cu", "DepthwiseConv");
  const Shape& shape = out.shape;
  launch.threads = kThreads;
  launch.grid[0] =
      ceil_div(shape[0] * shape[1] * ceil_div(shape[2], run) * shape[3], frame.width * kThreads);
  return launch;
}

}  // namespace

std::vector<Candidate> conv_candidates(const Problem& problem) {
  std::vector<Candidate> candidates;
  if (suits_tensor_map(problem) && suits_hopper_gemm(problem)) {
    candidates =
        hopper_gemm_candidates(problem, problem.as<Conv>().groups > 1 ? grouped_a : im2col_a);
  }
  if (suits_multistage(problem)) {
    std::ranges::move(multistage_candidates(problem, gathered_operands),
                      std::back_inserter(candidates));
  }
  if (is_quantised(problem.step.inputs[0].dtype)) {
    require(!candidates.empty(), Status::kUnsupported,
            "the image is too large for a quantised convolution");
    return candidates;
  }
  if (problem.as<Conv>().is_depthwise(problem.step.inputs[1].shape)) {
    constexpr int64_t kElementsToFillCard = 1 << 19;
    const bool large =
        problem.estimate(product(problem.step.outputs[0].shape)) >= kElementsToFillCard;
    for (const int64_t run : large ? Dims{4, 7, 1} : Dims{1, 4, 7}) {
      candidates.push_back(own_kernel("depthwise/" + std::to_string(run), [run](const Problem& p) {
        return depthwise_kernel(p, run);
      }));
    }
  }
  const bool is_first =
      suits_multistage(problem) && favours_library(problem, gathered_operands(problem));
  candidates.insert(is_first ? candidates.begin() : candidates.end(),
                    {"cudnn", "conv", through_cudnn, true});
  return candidates;
}

}  // namespace reprise
