#include "graphs/execution/cuda/host_copier.h"

#include <algorithm>
#include <cstring>

#include "runtime/cuda/gpu.h"
#include "runtime/support/interruption.h"
#include "runtime/support/threads.h"

namespace reprise::cuda {
namespace {

constexpr int64_t kLeastBytes = 256 << 10;  // less would not repay the calls
constexpr int64_t kChunkBytes = 256 << 10;
constexpr size_t kThreads = 8;
constexpr size_t kSlots = 2 * kThreads;

bool is_pageable(const void* address) {
  CUpointer_attribute asked = CU_POINTER_ATTRIBUTE_MEMORY_TYPE;
  unsigned type = 0;
  void* answer = &type;
  RP_CUDA(cuPointerGetAttributes, 1, &asked, &answer, as_address(address));
  return type == 0;
}

/// The driver takes its pinned memory back when the process exits.
void copy_pinned(void* to, const void* from, int64_t bytes) {
  unless_exiting([&] { std::memcpy(to, from, bytes); });
}

void enqueue(const Copy& copy, CUstream stream) {
  RP_CUDA(cuMemcpyAsync, as_address(copy.to), as_address(copy.from), copy.bytes, stream);
}

}  // namespace

void HostCopier::add_chunks(const Copy& copy) {
  if (events_.size() < kSlots) {
    pinned_ = allocate_mapped(kSlots * kChunkBytes);
    while (events_.size() < kSlots) events_.push_back(make_event());
  }
  for (int64_t offset = 0; offset < copy.bytes; offset += kChunkBytes) {
    chunks_.push_back({static_cast<std::byte*>(copy.to) + offset,
                       static_cast<const std::byte*>(copy.from) + offset,
                       std::min(kChunkBytes, copy.bytes - offset)});
  }
}

std::byte* HostCopier::slot(size_t chunk) const {
  return static_cast<std::byte*>(static_cast<void*>(pinned_)) + chunk % kSlots * kChunkBytes;
}

void HostCopier::for_each_chunk(const std::function<void(size_t)>& work) {
  const Interruptible to_the_end(nullptr);
  const size_t threads = std::min(kThreads, chunks_.size());
  parallel_for(static_cast<int64_t>(threads), 1, [&](size_t begin, size_t end) {
    const OnGpu current(gpu_);
    for (size_t thread = begin; thread < end; ++thread) {
      for (size_t chunk = thread; chunk < chunks_.size(); chunk += kThreads) work(chunk);
    }
  });
  chunks_.clear();
}

void HostCopier::copy_in(std::span<const Copy> copies, CUstream stream, Wait when) {
  chunks_.clear();
  // Other threads enqueue the chunks, and to each of them that handle means a stream of its own.
  const bool can_stage = when != Wait::kOnStream && stream != CU_STREAM_PER_THREAD;
  for (const Copy& copy : copies) {
    const bool is_staged = can_stage && copy.bytes >= kLeastBytes && is_pageable(copy.from);
    is_staged ? add_chunks(copy) : enqueue(copy, stream);
  }
  if (chunks_.empty()) return;
  for_each_chunk([&](size_t chunk) {
    const Copy& copy = chunks_[chunk];
    RP_CUDA(cuEventSynchronize, event(chunk));
    copy_pinned(slot(chunk), copy.from, copy.bytes);
    enqueue({copy.to, slot(chunk), copy.bytes}, stream);
    RP_CUDA(cuEventRecord, event(chunk), stream);
  });
}

void HostCopier::download(size_t chunk, CUstream stream) {
  enqueue({slot(chunk), chunks_[chunk].from, chunks_[chunk].bytes}, stream);
  RP_CUDA(cuEventRecord, event(chunk), stream);
}

void HostCopier::copy_out(std::span<const Copy> copies, CUstream stream, Wait when) {
  small_copies_.clear();
  for (const Copy& copy : copies) {
    if (when == Wait::kOnStream || !is_pageable(copy.to)) {
      enqueue(copy, stream);
    } else {
      copy.bytes >= kLeastBytes ? add_chunks(copy) : small_copies_.push_back(copy);
    }
  }
  for (size_t chunk = 0; chunk < std::min(chunks_.size(), kSlots); ++chunk) download(chunk, stream);
  if (when != Wait::kAtOnce) return;
  touch_pages();
  for (const Copy& copy : small_copies_) enqueue(copy, stream);  // each waits for all the work
  small_copies_.clear();
  deliver();
}

// A new array has no pages yet, and to get them takes longer than the copy.
void HostCopier::touch_pages() {
  constexpr int64_t kPageBytes = 4096;
  for (const Copy& copy : chunks_) {
    if (RP_DRIVER(cuEventQuery)(event(0)) != CUDA_ERROR_NOT_READY) return;
    for (int64_t offset = 0; offset < copy.bytes; offset += kPageBytes)
      static_cast<volatile std::byte*>(copy.to)[offset] = {};
  }
}

void HostCopier::deliver() {
  for (const Copy& copy : small_copies_) gpu_.copy(copy.to, copy.from, copy.bytes);
  small_copies_.clear();
  if (chunks_.empty()) return;
  RP_CUDA(cuEventSynchronize, event(0));  // so that only one thread spins through the work
  for_each_chunk([&](size_t chunk) {
    RP_CUDA(cuEventSynchronize, event(chunk));
    copy_pinned(chunks_[chunk].to, slot(chunk), chunks_[chunk].bytes);
    if (chunk + kSlots < chunks_.size()) download(chunk + kSlots, own_stream_);
  });
}

}  // namespace reprise::cuda
