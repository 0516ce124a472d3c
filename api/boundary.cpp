#include "api/boundary.h"

#include <cstring>

#include "runtime/support/escape.h"

namespace reprise::api {
namespace {

thread_local std::string last_error;

rp_status record(rp_status status, const char* message) noexcept {
  try {
    last_error = escaped_lines(message);
  } catch (const std::bad_alloc&) {
    last_error.clear();
  }
  return status;
}

InputView view_tensor(const rp_tensor& tensor, size_t number) {
  const std::optional<DType> dtype = dtype_from_code(tensor.dtype);
  if (!dtype)
    fail(Status::kInvalidArgument,
         "input {} has the dtype {}, which is not an rp_dtype of elements", number,
         static_cast<int>(tensor.dtype));
  require(tensor.shape != nullptr || tensor.rank == 0, Status::kInvalidArgument,
          "input {} has rank {} but no shape", number, tensor.rank);
  return {
      tensor.name, *dtype, is_on_device(tensor.memory), {tensor.shape, tensor.rank}, tensor.data};
}

void view_container(const rp_tensor& container, size_t number, std::vector<InputView>& views) {
  constexpr int64_t kMostItems = 1 << 16;
  const int64_t count = container.rank == 1 && container.shape != nullptr ? container.shape[0] : -1;
  require(count >= 0 && count <= kMostItems && (container.data != nullptr || count == 0),
          Status::kInvalidArgument, "input {} must have the shape [n] and n tensors, at most {}",
          number, kMostItems);
  views.push_back({.name = container.name,
                   .kind = container.dtype == RP_MAP ? Form::Kind::kMap : Form::Kind::kSequence,
                   .item_count = static_cast<int>(count)});
  for (const rp_tensor& item : std::span(static_cast<const rp_tensor*>(container.data), count))
    views.push_back(view_tensor(item, number));
}

}  // namespace

rp_status record_failure() noexcept {
  try {
    throw;
  } catch (const Error& error) {
    return record(static_cast<rp_status>(error.status()), error.what());
  } catch (const std::bad_alloc&) {
    return record(RP_OUT_OF_MEMORY, "out of host memory");
  } catch (const std::exception& error) {
    return record(RP_INTERNAL_ERROR, error.what());
  } catch (...) {
    return record(RP_INTERNAL_ERROR, "an unknown exception");
  }
}

bool is_on_device(rp_memory memory) {
  require(memory == RP_MEMORY_HOST || memory == RP_MEMORY_DEVICE, Status::kInvalidArgument,
          "{} is not an rp_memory", static_cast<int>(memory));
  return memory == RP_MEMORY_DEVICE;
}

void view_inputs(const rp_tensor* tensors, size_t count, std::vector<InputView>& views) {
  views.clear();
  if (count > 0) given(tensors, "inputs");
  for (size_t number = 0; number < count; ++number) {
    const rp_tensor& tensor = tensors[number];
    if (tensor.dtype == RP_UNDEFINED) {
      views.push_back({.name = tensor.name, .kind = Form::Kind::kEmpty});
    } else if (tensor.dtype == RP_SEQUENCE || tensor.dtype == RP_MAP) {
      view_container(tensor, number, views);
    } else {
      views.push_back(view_tensor(tensor, number));
    }
  }
}

char* copy_text(const std::string& text) {
  char* copy = strdup(text.c_str());
  if (copy == nullptr) throw std::bad_alloc();
  return copy;
}

}  // namespace reprise::api

const char* rp_last_error() { return reprise::api::last_error.c_str(); }
void rp_text_free(char* text) { free(text); }  // NOLINT(cppcoreguidelines-no-malloc)
