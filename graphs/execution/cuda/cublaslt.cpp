#include <cublasLt.h>

#include <algorithm>

#include "graphs/execution/cuda/libraries.h"
#include "runtime/cuda/borrowed_handle.h"
#include "runtime/support/error.h"

namespace reprise::cuda {
namespace {

const SharedLibrary& library() {
  static const SharedLibrary opened = toolkit_library("libcublasLt.so.13");
  return opened;
}

void check_lt(cublasStatus_t status, const char* call) {
  require(status == CUBLAS_STATUS_SUCCESS,
          status == CUBLAS_STATUS_ALLOC_FAILED ? Status::kOutOfMemory : Status::kInternal,
          "{} failed: {}", call, RP_SYMBOL(library(), cublasLtGetStatusString)(status));
}

#define RP_LT(function, ...) \
  unless_exiting([&] { check_lt(RP_SYMBOL(library(), function)(__VA_ARGS__), #function); })

cublasLtHandle_t create_handle() {
  cublasLtHandle_t created = nullptr;
  RP_LT(cublasLtCreate, &created);
  outrank_exit_handlers();
  return created;
}

cudaDataType_t data_type(DType dtype) {
  if (dtype == DType::kFloat16) return CUDA_R_16F;
  if (dtype == DType::kBFloat16) return CUDA_R_16BF;
  return dtype == DType::kFloat64 ? CUDA_R_64F : CUDA_R_32F;
}

/// cuBLASLt is column-major, so it computes the transposed result: B Aᵀ.
struct Call {
  Owned<cublasLtMatmulDesc_t> description;
  Owned<cublasLtMatrixLayout_t> b, a, out;
  cublasLtMatmulHeuristicResult_t choice{};
};

Owned<cublasLtMatrixLayout_t> layout_of(const LtMatmul& matmul, const LtMatmul::Matrix& x,
                                        const Size& rows, const Size& columns, Symbols symbols) {
  cublasLtMatrixLayout_t created = nullptr;
  RP_LT(cublasLtMatrixLayoutCreate, &created, data_type(matmul.dtype),
        (x.is_k_major ? columns : rows).evaluate(symbols),
        (x.is_k_major ? rows : columns).evaluate(symbols), x.pitch.evaluate(symbols));
  auto layout = RP_OWN(library(), created, cublasLtMatrixLayoutDestroy);
  const auto batch = static_cast<int32_t>(matmul.batch.evaluate(symbols));
  const int64_t batch_stride = x.batch_stride.evaluate(symbols);
  RP_LT(cublasLtMatrixLayoutSetAttribute, layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &batch,
        sizeof batch);
  RP_LT(cublasLtMatrixLayoutSetAttribute, layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
        &batch_stride, sizeof batch_stride);
  return layout;
}

Owned<cublasLtMatmulDesc_t> describe(const LtMatmul& matmul, CUdeviceptr bias) {
  const bool is_double = matmul.dtype == DType::kFloat64;
  cublasLtMatmulDesc_t created = nullptr;
  RP_LT(cublasLtMatmulDescCreate, &created,
        is_double                    ? CUBLAS_COMPUTE_64F
        : matmul.math == Math::kTf32 ? CUBLAS_COMPUTE_32F_FAST_TF32
                                     : CUBLAS_COMPUTE_32F,
        is_double ? CUDA_R_64F : CUDA_R_32F);
  auto description = RP_OWN(library(), created, cublasLtMatmulDescDestroy);
  const auto set = [&](cublasLtMatmulDescAttributes_t attribute, auto value) {
    RP_LT(cublasLtMatmulDescSetAttribute, description, attribute, &value, sizeof value);
  };
  set(CUBLASLT_MATMUL_DESC_TRANSA, matmul.b.is_k_major ? CUBLAS_OP_T : CUBLAS_OP_N);
  set(CUBLASLT_MATMUL_DESC_TRANSB, matmul.a.is_k_major ? CUBLAS_OP_N : CUBLAS_OP_T);
  if (bias != 0) {
    set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
    set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias);
  }
  return description;
}

Owned<cublasLtMatmulPreference_t> preferences(const LtMatmul& matmul, Symbols symbols) {
  cublasLtMatmulPreference_t created = nullptr;
  RP_LT(cublasLtMatmulPreferenceCreate, &created);
  auto preference = RP_OWN(library(), created, cublasLtMatmulPreferenceDestroy);
  const auto set = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
    RP_LT(cublasLtMatmulPreferenceSetAttribute, preference, attribute, &value, sizeof value);
  };
  const auto alignment = [&](const Size& offset, const Size& pitch, const Size& batch_stride) {
    const int64_t strides = pitch.evaluate(symbols) | batch_stride.evaluate(symbols);
    const int64_t bits = offset.evaluate(symbols) | strides * size_of(matmul.dtype) | 256;
    return static_cast<uint32_t>(bits & -bits);
  };
  set(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, static_cast<uint64_t>(matmul.workspace.bytes));
  set(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
      uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});  // partial sums stay float32
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES,
      alignment(matmul.b.address.offset, matmul.b.pitch, matmul.b.batch_stride));
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
      alignment(matmul.a.address.offset, matmul.a.pitch, matmul.a.batch_stride));
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignment(0, matmul.n, 0));
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignment(0, matmul.n, 0));
  return preference;
}

}  // namespace

size_t cublaslt_version() { return RP_SYMBOL(library(), cublasLtGetVersion)(); }

StreamWork Libraries::prepare(const LtMatmul& matmul, const Locator& locate) {
  cublasLtHandle_t handle = [&] {
    const std::scoped_lock lock(cublaslt_mutex_);
    if (cublaslt_ == nullptr) cublaslt_ = borrow_handle(create_handle);
    return cublaslt_.get();
  }();
  const Symbols symbols = locate.symbols();
  const LtMatmul::Matrix out{matmul.out, true, matmul.n, matmul.m * matmul.n};
  const auto call =
      std::make_shared<Call>(Call{describe(matmul, locate(matmul.epilogue.bias)),
                                  layout_of(matmul, matmul.b, matmul.n, matmul.k, symbols),
                                  layout_of(matmul, matmul.a, matmul.m, matmul.k, symbols),
                                  layout_of(matmul, out, matmul.m, matmul.n, symbols)});
  int found = 0;
  RP_LT(cublasLtMatmulAlgoGetHeuristic, handle, call->description, call->b, call->a, call->out,
        call->out, preferences(matmul, symbols), 1, &call->choice, &found);
  require(found > 0, Status::kUnsupported, "cuBLASLt has no kernel for {} GEMMs of {} by {} by {}",
          matmul.batch.evaluate(symbols), matmul.m.evaluate(symbols), matmul.n.evaluate(symbols),
          matmul.k.evaluate(symbols));
  return [=, &locate](CUstream stream) {
    const auto at = [&](const Address& address) { return as_pointer(locate(address)); };
    void* residual = at(matmul.epilogue.residual);
    const Tensor factors =
        Tensor::from_integers(matmul.dtype == DType::kFloat64 ? matmul.dtype : DType::kFloat32, {2},
                              Dims{1, residual != nullptr ? 1 : 0});
    RP_LT(cublasLtMatmul, handle, call->description, factors.data(), at(matmul.b.address), call->b,
          at(matmul.a.address), call->a, factors.data() + size_of(factors.dtype()),
          residual != nullptr ? residual : at(matmul.out), call->out, at(matmul.out), call->out,
          &call->choice.algo, at(matmul.workspace.address), matmul.workspace.bytes, stream);
  };
}

}  // namespace reprise::cuda
