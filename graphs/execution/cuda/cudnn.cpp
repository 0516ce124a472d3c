#include <cudnn.h>

#include <algorithm>
#include <array>

#include "graphs/execution/cuda/libraries.h"
#include "runtime/cuda/borrowed_handle.h"
#include "runtime/cuda/green_context.h"
#include "runtime/support/error.h"

namespace reprise::cuda {
namespace {

const SharedLibrary& library() {
  static const SharedLibrary opened = toolkit_library("libcudnn.so.9");
  return opened;
}

Status status_of(cudnnStatus_t status) {
  if (status == CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED ||
      status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED)
    return Status::kOutOfMemory;
  const bool lacks_kernel = CUDNN_STATUS_CATEGORY(status) == CUDNN_STATUS_NOT_SUPPORTED;
  return lacks_kernel ? Status::kUnsupported : Status::kInternal;
}

void check_cudnn(cudnnStatus_t status, const char* call) {
  require(status == CUDNN_STATUS_SUCCESS, status_of(status), "{} failed: {}", call,
          RP_SYMBOL(library(), cudnnGetErrorString)(status));
}

#define RP_CUDNN(function, ...) \
  unless_exiting([&] { check_cudnn(RP_SYMBOL(library(), function)(__VA_ARGS__), #function); })
#define RP_DESCRIPTOR(Kind)                                            \
  [] {                                                                 \
    cudnn##Kind##Descriptor_t created = nullptr;                       \
    RP_CUDNN(cudnnCreate##Kind##Descriptor, &created);                 \
    return RP_OWN(library(), created, cudnnDestroy##Kind##Descriptor); \
  }()

// A handle has streams of its own, which join a capture to run a convolution's groups side by side.
cudnnHandle_t create_handle() {
  cudnnHandle_t created = nullptr;
  in_new_green_context([&] { RP_CUDNN(cudnnCreate, &created); });
  outrank_exit_handlers();
  return created;
}

cudnnDataType_t data_type(DType dtype) {
  if (dtype == DType::kFloat16) return CUDNN_DATA_HALF;
  if (dtype == DType::kBFloat16) return CUDNN_DATA_BFLOAT16;
  return dtype == DType::kFloat64 ? CUDNN_DATA_DOUBLE : CUDNN_DATA_FLOAT;
}

std::vector<int> as_ints(const Dims& values) {
  require(std::ranges::max(values) <= INT32_MAX, Status::kUnsupported,
          "the sizes {} are too large for cuDNN", values);
  return {values.begin(), values.end()};
}

/// cuDNN lists the channels second, wherever they lie.
std::vector<int> in_cudnn_order(const Dims& channels_last) {
  std::vector<int> values = as_ints(channels_last);
  std::rotate(values.begin() + 1, values.end() - 1, values.end());
  return values;
}

struct Call {
  Owned<cudnnTensorDescriptor_t> x = RP_DESCRIPTOR(Tensor), out = RP_DESCRIPTOR(Tensor),
                                 bias = RP_DESCRIPTOR(Tensor);
  Owned<cudnnFilterDescriptor_t> w = RP_DESCRIPTOR(Filter);
  Owned<cudnnConvolutionDescriptor_t> conv = RP_DESCRIPTOR(Convolution);
  Owned<cudnnActivationDescriptor_t> relu = RP_DESCRIPTOR(Activation);
  cudnnConvolutionFwdAlgo_t algorithm = CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM;

  Call(cudnnHandle_t handle, const CudnnConv& given) {
    const int rank = static_cast<int>(given.x_shape.size());
    const cudnnDataType_t type = data_type(given.dtype);
    const auto set_tensor = [&](cudnnTensorDescriptor_t tensor, const Dims& shape) {
      RP_CUDNN(cudnnSetTensorNdDescriptor, tensor, type, rank, in_cudnn_order(shape).data(),
               in_cudnn_order(dense_strides(shape)).data());
    };
    Dims bias_shape(rank, 1);
    bias_shape.back() = given.out_shape.back();
    set_tensor(x, given.x_shape);
    set_tensor(out, given.out_shape);
    set_tensor(bias, bias_shape);
    RP_CUDNN(cudnnSetFilterNdDescriptor, w, type, CUDNN_TENSOR_NHWC, rank,
             in_cudnn_order(given.w_shape).data());
    const Conv& g = given.geometry;
    RP_CUDNN(cudnnSetConvolutionNdDescriptor, conv, rank - 2, as_ints(g.pads).data(),
             as_ints(g.strides).data(), as_ints(g.dilations).data(), CUDNN_CROSS_CORRELATION,
             type == CUDNN_DATA_DOUBLE ? type : CUDNN_DATA_FLOAT);
    RP_CUDNN(cudnnSetConvolutionGroupCount, conv, static_cast<int>(g.groups));
    RP_CUDNN(cudnnSetConvolutionMathType, conv,
             is_half_width(given.dtype) || g.math == Math::kTf32 ? CUDNN_TENSOR_OP_MATH
                                                                 : CUDNN_FMA_MATH);
    RP_CUDNN(cudnnSetActivationDescriptor, relu, CUDNN_ACTIVATION_RELU, CUDNN_PROPAGATE_NAN, 0.0);
    choose_algorithm(handle, given.workspace.bytes);
  }

  // cuDNN's own ranking, less Winograd and FFT, which round more than the file does.
  void choose_algorithm(cudnnHandle_t handle, size_t room) {
    std::array<cudnnConvolutionFwdAlgoPerf_t, CUDNN_CONVOLUTION_FWD_ALGO_COUNT> ranked{};
    int count = 0;
    RP_CUDNN(cudnnGetConvolutionForwardAlgorithm_v7, handle, x, w, conv, out, ranked.size(), &count,
             ranked.data());
    for (const cudnnConvolutionFwdAlgoPerf_t& option : std::span(ranked).first(count)) {
      size_t workspace = 0;
      const bool usable = option.status == CUDNN_STATUS_SUCCESS &&
                          option.algo <= CUDNN_CONVOLUTION_FWD_ALGO_GEMM &&
                          unless_exiting([&] {
                            return RP_SYMBOL(library(), cudnnGetConvolutionForwardWorkspaceSize)(
                                handle, x, w, conv, out, option.algo, &workspace);
                          }) == CUDNN_STATUS_SUCCESS;
      if (!usable || workspace > room) continue;
      algorithm = option.algo;
      return;
    }
  }
};

}  // namespace

size_t cudnn_version() { return RP_SYMBOL(library(), cudnnGetVersion)(); }

StreamWork Libraries::prepare(const CudnnConv& conv, const Locator& locate) {
  if (cudnn_ == nullptr) cudnn_ = borrow_handle(create_handle);
  cudnnHandle_t handle = cudnn_.get();
  RP_CUDNN(cudnnSetStream, handle, trial_stream_);  // its last one may be gone, or lent again
  const auto call = std::make_shared<Call>(handle, conv);
  auto run = [=, &locate](CUstream stream) {
    RP_CUDNN(cudnnSetStream, handle, stream);
    const auto at = [&](const Address& address) { return as_pointer(locate(address)); };
    void* residual = at(conv.epilogue.residual);
    const Tensor factors =
        Tensor::from_integers(conv.dtype == DType::kFloat64 ? conv.dtype : DType::kFloat32, {2},
                              Dims{1, residual != nullptr ? 1 : 0});
    const std::byte* second = factors.data() + size_of(factors.dtype());
    if (conv.epilogue.relu) {
      RP_CUDNN(cudnnConvolutionBiasActivationForward, handle, factors.data(), call->x, at(conv.x),
               call->w, at(conv.w), call->conv, call->algorithm, at(conv.workspace.address),
               conv.workspace.bytes, second, call->out,
               residual != nullptr ? residual : at(conv.out), call->bias, at(conv.epilogue.bias),
               call->relu, call->out, at(conv.out));
    } else {
      RP_CUDNN(cudnnConvolutionForward, handle, factors.data(), call->x, at(conv.x), call->w,
               at(conv.w), call->conv, call->algorithm, at(conv.workspace.address),
               conv.workspace.bytes, second, call->out, at(conv.out));
    }
  };
  // A first call may load kernels and allocate, which a capture forbids. It writes only to the
  // arena.
  constexpr size_t kMostRemembered = 4096;
  if (warmed_.size() == kMostRemembered) warmed_.clear();
  if (warmed_
          .insert(text("{}{}{}{}{}", conv.dtype, conv.x_shape, conv.w_shape,
                       Attributes(conv.geometry), conv.epilogue.relu))
          .second) {
    run(trial_stream_);
    RP_CUDA(cuStreamSynchronize, trial_stream_);
  }
  return run;
}

}  // namespace reprise::cuda
