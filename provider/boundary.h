// Where the two C APIs meet: Reprise's statuses become exceptions, and those ONNX Runtime's.
#pragma once

#include <onnxruntime_cxx_api.h>

#include <memory>

#include "reprise/tensor.h"

namespace reprise::provider {

inline constexpr const char* kName = "RepriseExecutionProvider";

/// ORT_EP_FAIL makes ONNX Runtime's Python package run the request on its own providers.
inline void check(rp_status status) {
  if (status == RP_OK) return;
  const bool is_callers = status == RP_BAD_REQUEST || status == RP_INVALID_ARGUMENT;
  throw Ort::Exception(std::string("Reprise: ") + rp_last_error(), is_callers ? ORT_INVALID_ARGUMENT
                                                                   : status == RP_CANCELLED
                                                                       ? ORT_FAIL
                                                                       : ORT_EP_FAIL);
}

inline void require(bool condition, const std::string& message) {
  if (!condition) throw Ort::Exception("Reprise: " + message, ORT_INVALID_ARGUMENT);
}

template <class Work>
OrtStatus* guarded(const Work& work) noexcept {
  try {
    work();
    return nullptr;
  } catch (const Ort::Exception& error) {
    return Ort::GetApi().CreateStatus(error.GetOrtErrorCode(), error.what());
  } catch (const std::exception& error) {
    return Ort::GetApi().CreateStatus(ORT_EP_FAIL, error.what());
  }
}

struct Release {
  void operator()(rp_options* options) const { rp_options_release(options); }
  void operator()(rp_model* model) const { rp_model_release(model); }
  void operator()(rp_runner* runner) const { rp_runner_release(runner); }
  void operator()(rp_stream* stream) const { rp_stream_release(stream); }
  void operator()(rp_array* array) const { rp_array_release(array); }
  void operator()(char* text) const { rp_text_free(text); }
};

template <class T>
using Handle = std::unique_ptr<T, Release>;

/// Calls a function that gives a T through its last parameter.
template <class T, class Function, class... Arguments>
Handle<T> make(Function function, Arguments... arguments) {
  T* made = nullptr;
  check(function(arguments..., &made));
  return Handle<T>(made);
}

/// Whether both libraries lay out such elements alike. Under 8 bits, only ONNX Runtime packs them.
inline bool has_shared_layout(ONNXTensorElementDataType type) {
  const auto dtype = static_cast<rp_dtype>(type);
  const bool is_packed = dtype >= RP_UINT4 && dtype != RP_FLOAT8_E8M0;
  return rp_dtype_size(dtype) != 0 && dtype != RP_STRING && !is_packed;
}

/// A view that is valid as long as `value`.
inline rp_tensor view(Ort::ConstValue value, const char* name, rp_memory memory) {
  ONNXTensorElementDataType type{};
  Ort::detail::Shape shape{};
  value.GetTensorElementTypeAndShapeDataReference(type, shape);
  // NOLINTNEXTLINE(cppcoreguidelines-pro-type-const-cast): rp_tensor serves outputs too
  void* data = const_cast<void*>(value.GetTensorRawData());
  return {name, static_cast<rp_dtype>(type), memory, shape.shape_len, shape.shape, data};
}

}  // namespace reprise::provider
