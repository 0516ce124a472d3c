// Any bytes as a model: load it, lower it for small inputs, and run it if it stays small.
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <random>
#include <vector>

#include "reprise/reprise.h"

namespace {

constexpr size_t kMostBytes = 1 << 16;

bool succeeds(rp_status status) {
  if (status != RP_INTERNAL_ERROR) return status == RP_OK;
  std::fprintf(stderr, "internal error: %s\n", rp_last_error());
  std::abort();
}

struct Input {
  std::vector<int64_t> shape;
  std::vector<uint8_t> bytes;
};

/// What a model's inputs are made of.
struct Filling {
  int64_t open_size;
  enum class Values { kZeros, kSmall, kNoise } values;
};

void fill(Input& input, rp_dtype dtype, Filling::Values values) {
  if (values == Filling::Values::kZeros || dtype == RP_STRING) return;
  const bool is_small = values == Filling::Values::kSmall || dtype == RP_BOOL;
  const size_t width = is_small ? rp_dtype_size(dtype) : 1;
  std::minstd_rand noise(input.bytes.size());
  for (size_t at = 0; at < input.bytes.size(); at += width)
    input.bytes[at] = noise() % (is_small ? 2 : 256);
}

/// Returns false if the input would be large.
bool make_input(const rp_value_info& info, const Filling& filling, Input& input) {
  size_t bytes = rp_dtype_size(info.dtype);
  for (int64_t axis = 0; axis < info.rank; ++axis) {
    input.shape.push_back(info.dims[axis] < 0 ? filling.open_size : info.dims[axis]);
    bytes = std::min(bytes, kMostBytes) * std::min<size_t>(input.shape.back(), kMostBytes);
  }
  if (bytes >= kMostBytes) return false;
  input.bytes.resize(bytes);
  fill(input, info.dtype, filling.values);
  return true;
}

void exercise(const rp_model* model, rp_runner* runner, const Filling& filling) {
  std::vector<Input> inputs(rp_model_input_count(model));
  std::vector<rp_tensor> views;
  for (Input& input : inputs) {
    const rp_value_info& info = *rp_model_input(model, views.size());
    if (!make_input(info, filling, input)) return;
    views.push_back({nullptr, info.dtype, RP_MEMORY_HOST, input.shape.size(), input.shape.data(),
                     input.bytes.data()});
  }
  std::vector<rp_tensor> outputs(rp_model_output_count(model));
  if (!succeeds(rp_runner_output_shapes(runner, views.data(), views.size(), outputs.data(),
                                        outputs.size())) ||
      std::ranges::any_of(outputs, [](const rp_tensor& made) { return made.bytes > kMostBytes; }))
    return;
  succeeds(rp_runner_run(runner, views.data(), views.size(), outputs.data(), outputs.size()));
}

const rp_options* options() {
  rp_options* made = nullptr;
  rp_options_create(&made);
  rp_options_set(made, "device", "cpu");
  rp_options_set(made, "memory_limit", "4000000");
  rp_options_set(made, "timeout_ms", "1000");
  rp_set_thread_count(1);
  rp_set_log_callback(RP_LOG_WARNING, nullptr, nullptr);
  return made;
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* bytes, size_t size) {
  static const rp_options* const settings = options();
  rp_model* model = nullptr;
  rp_runner* runner = nullptr;
  if (succeeds(rp_model_load_memory(bytes, size, nullptr, settings, &model)) &&
      succeeds(rp_runner_create(model, &runner)))
    exercise(model, runner,
             {static_cast<int64_t>(size % 4), static_cast<Filling::Values>(size % 3)});
  rp_runner_release(runner);
  rp_model_release(model);
  return 0;
}
