// failing_allocations MODEL: loads a model on the CPU device, runs it and releases it, again and
// again, and each time fails the next allocation in turn. The call that meets the failure must
// report it, succeed when it is repeated, give the usual answer, and leak nothing.
#include <malloc.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <new>
#include <string_view>

#include "reprise/reprise.h"

namespace {

std::atomic<int64_t> allocations = 0, doomed = -1, live_blocks = 0;

bool is_doomed() { return allocations++ == doomed; }

[[noreturn]] void give_up(const char* what, const char* detail) {
  std::fprintf(stderr, "allocation %ld: %s: %s\n", doomed.load(), what, detail);
  std::_Exit(1);
}

template <class Call>
void insist(const char* name, const Call& call) {
  rp_status status = call();
  if (status == RP_OUT_OF_MEMORY) status = call();
  if (status != RP_OK) give_up(name, rp_last_error());
}

/// The model has one input, whose open sizes are 3. Returns a hash of its outputs.
size_t answer(const rp_model* model, rp_runner* runner) {
  const rp_value_info& info = *rp_model_input(model, 0);
  std::array<int64_t, 8> shape{};
  for (int64_t axis = 0; axis < info.rank; ++axis)
    shape.at(axis) = info.dims[axis] < 0 ? 3 : info.dims[axis];
  std::array<float, 1024> values{};
  for (size_t at = 0; info.dtype == RP_FLOAT32 && at < values.size(); ++at)
    values.at(at) = static_cast<float>(at % 7);
  const rp_tensor input{nullptr,      info.dtype,   RP_MEMORY_HOST, static_cast<size_t>(info.rank),
                        shape.data(), values.data()};
  std::array<rp_tensor, 8> outputs{};
  insist("rp_runner_run", [&] {
    outputs = {};
    return rp_runner_run(runner, &input, 1, outputs.data(), rp_model_output_count(model));
  });
  size_t hash = 0;
  for (const rp_tensor& output : outputs)
    hash += std::hash<std::string_view>()({static_cast<const char*>(output.data), output.bytes});
  return hash;
}

size_t live_once(const char* path) {
  rp_options* options = nullptr;
  rp_model* model = nullptr;
  rp_runner* runner = nullptr;
  insist("rp_options_create", [&] { return rp_options_create(&options); });
  insist("rp_options_set", [&] { return rp_options_set(options, "device", "cpu"); });
  insist("rp_model_load", [&] { return rp_model_load(path, options, &model); });
  insist("rp_runner_create", [&] { return rp_runner_create(model, &runner); });
  const size_t hash = answer(model, runner);
  if (answer(model, runner) != hash) give_up("a repeated request", "it has another answer");
  rp_runner_release(runner);
  rp_model_release(model);
  rp_options_release(options);
  return hash;
}

}  // namespace

// The library finds these in place of the system's. What the last two give is owned by shared
// pointers, so a leak of it shows among the blocks of the first.
// NOLINTBEGIN(cppcoreguidelines-no-malloc, readability-inconsistent-declaration-parameter-name)
#pragma GCC visibility push(default)
void* operator new(size_t bytes) {
  void* block = is_doomed() ? nullptr : std::malloc(bytes);
  if (block == nullptr) throw std::bad_alloc();
  ++live_blocks;
  return block;
}
void* operator new(size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  ++live_blocks;
  return std::malloc(bytes);
}
void operator delete(void* block) noexcept {
  live_blocks -= block != nullptr ? 1 : 0;
  std::free(block);
}
void operator delete(void* block, size_t /*bytes*/) noexcept { operator delete(block); }

extern "C" void* aligned_alloc(size_t alignment, size_t bytes) noexcept {
  return is_doomed() ? nullptr : memalign(alignment, bytes);
}
extern "C" int posix_memalign(void** block, size_t alignment, size_t bytes) noexcept {
  *block = aligned_alloc(alignment, bytes);
  return *block != nullptr ? 0 : ENOMEM;
}
#pragma GCC visibility pop
// NOLINTEND(cppcoreguidelines-no-malloc, readability-inconsistent-declaration-parameter-name)

int main(int argc, char** argv) {
  if (argc != 2) give_up("usage", "failing_allocations MODEL");
  const size_t expected = live_once(argv[1]);  // it also makes the library's lasting tables
  rp_options_set(nullptr, "", "");             // and this the thread's last error
  const int64_t lasting_blocks = live_blocks;
  do {
    allocations = 0;
    ++doomed;
    if (live_once(argv[1]) != expected) give_up("the request", "it has another answer");
    if (live_blocks > lasting_blocks) give_up("the releases", "memory has leaked");
  } while (allocations > doomed);
  std::printf("%ld allocations failed in turn\n", doomed.exchange(-1));
}
