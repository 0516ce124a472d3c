// The C API's handles, and what stops exceptions at its edge.
#pragma once

#include <map>

#include "engine/runner/runner.h"
#include "reprise/reprise.h"

struct rp_options {
  reprise::Options options;
};

struct rp_model {
  std::shared_ptr<reprise::Model> model;
  std::vector<rp_value_info> inputs, outputs, overridable;
  std::list<std::vector<const char*>> dim_names;
  std::mutex mutex;
  std::map<void*, std::shared_ptr<std::byte>> allocations;
};

namespace reprise::api {

/// Records the exception in flight as this thread's last error.
rp_status record_failure() noexcept;

template <class Work>
rp_status guarded(const Work& work) noexcept {
  try {
    work();
    return RP_OK;
  } catch (...) {
    return record_failure();
  }
}

template <class T>
T& given(T* pointer, const char* name) {
  if (pointer == nullptr) fail(Status::kInvalidArgument, "the argument '{}' is null", name);
  return *pointer;
}

std::unique_ptr<rp_model> make_handle(std::shared_ptr<Model> model);
bool is_on_device(rp_memory memory);
void view_inputs(const rp_tensor* tensors, size_t count, std::vector<InputView>& views);
/// For rp_text_free.
char* copy_text(const std::string& text);

}  // namespace reprise::api
