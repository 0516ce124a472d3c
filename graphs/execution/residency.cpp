#include "graphs/execution/residency.h"

#include <algorithm>
#include <future>

#include "ops/codegen/device_files.h"
#include "runtime/support/interruption.h"
#include "runtime/support/threads.h"

namespace reprise {

Residency::Residency(std::shared_ptr<Pool> pool, Target target, const std::string& cache_dir,
                     std::span<const MappedFile> mapped_files)
    : device(pool->device),
      pool(std::move(pool)),
      target(std::move(target)),
      mapped_files(mapped_files),
      kernels(cache_dir, device_files()) {}

void Residency::load(const Plan& plan, const Plan* also_compiled) {
  const std::vector<ConstantPtr> constants = plan.constants();
  if (device.is_cpu()) {
    return read_mapped(mapped_files, [&] {
      for (const ConstantPtr& constant : constants) keep_on_host(constant);
    });
  }
  std::future<void> uploaded;
  if (!std::ranges::all_of(constants, std::bind_front(&Residency::holds, this))) {
    uploaded = std::async(std::launch::async, [&, test = Interruptible::current()] {
      const Interruptible interruptible(test);
      upload(constants);
    });
  }
  std::vector<const KernelSource*> sources = plan.kernel_sources();
  if (also_compiled != nullptr)
    std::ranges::copy(also_compiled->kernel_sources(), std::back_inserter(sources));
  // No lock is held while kernels compile: a request must not wait for another plan's.
  kernels.fill(sources, target.architecture);
  if (uploaded.valid()) uploaded.get();
}

void Residency::keep_on_host(const ConstantPtr& constant) {
  check_interruption();
  const std::scoped_lock lock(loading_mutex_);
  if (holds(constant)) return;
  KeepAlive charge = pool->charge(constant->bytes());  // it may be read in place from the file
  const auto made =
      std::make_shared<std::pair<KeepAlive, Tensor>>(std::move(charge), constant->make());
  add(constant, {made, made->second.data()}, constant->bytes());
  ++allocations;
}

// One allocation for all, because the driver rounds each one up to 2 MiB.
void Residency::upload(std::vector<ConstantPtr> constants) {
  const std::scoped_lock lock(loading_mutex_);
  std::erase_if(constants, std::bind_front(&Residency::holds, this));
  if (constants.empty()) return;
  Dims offsets{0};
  for (const ConstantPtr& constant : constants)
    offsets.push_back(offsets.back() + round_up(constant->bytes(), 256));
  const std::shared_ptr<std::byte> slab = pool->allocate(offsets.back());
  read_mapped(mapped_files, [&] {
    run_jobs(std::ssize(constants), [&](int64_t index) {
      const Tensor tensor = constants[index]->make();
      device.copy(slab.get() + offsets[index], tensor.data(), tensor.bytes());
    });
  });
  for (size_t index = 0; index < constants.size(); ++index)
    add(constants[index], {slab, slab.get() + offsets[index]}, offsets[index + 1] - offsets[index]);
  ++allocations;
}

bool Residency::holds(const ConstantPtr& constant) {
  const std::scoped_lock lock(mutex_);
  return weights_.contains(constant->id);
}

void Residency::add(const ConstantPtr& constant, std::shared_ptr<std::byte> memory, int64_t bytes) {
  const std::scoped_lock lock(mutex_);
  weights_.emplace(constant->id, Weight{constant, std::move(memory), bytes});
  weight_bytes += bytes;
}

std::byte* Residency::address_of(const Constant& constant) {
  const std::scoped_lock lock(mutex_);
  const auto found = weights_.find(constant.id);
  return found == weights_.end() ? nullptr : found->second.memory.get();
}

void Residency::release_constants() {
  const std::scoped_lock lock(mutex_);
  std::erase_if(weights_, [&](const auto& entry) {
    const bool has_ended = entry.second.constant.expired();
    if (has_ended) weight_bytes -= entry.second.bytes;
    return has_ended;
  });
}

}  // namespace reprise
