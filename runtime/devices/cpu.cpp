#include <chrono>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <thread>

#include "runtime/devices/device.h"
#include "runtime/support/error.h"

namespace reprise {
namespace {

using Clock = std::chrono::steady_clock;

/// What follows the colon on the line of `file` that starts with `key`.
std::optional<std::string> system_fact(const char* file, std::string_view key) {
  std::ifstream facts(file);
  for (std::string line; std::getline(facts, line);) {
    if (line.starts_with(key)) return line.substr(std::min(line.find(':') + 2, line.size()));
  }
  return std::nullopt;
}

int64_t memory_bytes(std::string_view key) {
  return std::stoll(system_fact("/proc/meminfo", key).value_or("0")) * 1024;
}

class CpuEvent final : public Event {
 public:
  using Event::Event;

  void* native() const override { return nullptr; }
  bool is_done() override { return true; }
  void synchronize() override {}
  double seconds_since(const Event& start) const override {
    const Clock::time_point from = static_cast<const CpuEvent&>(start).time;
    const Clock::time_point to = time;
    require(std::min(from, to) != Clock::time_point(), Status::kInvalidArgument,
            "an event that was never recorded has no time");
    return std::chrono::duration<double>(to - from).count();
  }

  std::atomic<Clock::time_point> time;
};

class CpuStream final : public Stream {
 public:
  using Stream::Stream;

  void* native() const override { return nullptr; }
  bool is_capturing() const override { return false; }
  bool is_done() override { return true; }
  void synchronize() override {}
  void record(const std::shared_ptr<Event>& event) override {
    static_cast<CpuEvent&>(*event).time = Clock::now();
  }
  void wait(const std::shared_ptr<Event>& event) override { event->synchronize(); }
  void wait(Stream& other) override { other.synchronize(); }
  void call(std::function<void()> work) override { work(); }
  void copy(void* to, const void* from, size_t bytes) override { std::memcpy(to, from, bytes); }
  void keep(KeepAlive /*thing*/) override {}
};

/// The C library's allocator is its cache.
class CpuPool final : public Pool {
 public:
  using Pool::Pool;

 private:
  std::byte* take(uint64_t bytes, Stream* /*stream*/) override {
    constexpr size_t kAlignment = 256;  // as on a GPU
    void* memory = nullptr;
    require(posix_memalign(&memory, kAlignment, bytes) == 0, Status::kOutOfMemory,
            "cannot allocate {} bytes of host memory", bytes);
    return static_cast<std::byte*>(memory);
  }
  void give_back(std::byte* data, Stream* /*stream*/) noexcept override { std::free(data); }
};

class Cpu final : public Device {
 public:
  Cpu() {
    label = "cpu";
    name = system_fact("/proc/cpuinfo", "model name").value_or("CPU");
  }

  int64_t property(Property which) const override {
    switch (which) {
      case Property::kMultiprocessors: return std::thread::hardware_concurrency();
      case Property::kTotalBytes: return memory_bytes("MemTotal");
      case Property::kUsedBytes: return memory_bytes("MemTotal") - memory_bytes("MemAvailable");
      case Property::kNumaNode: return -1;
      default: return 0;
    }
  }
  std::optional<MemoryKind> memory_kind(const void* /*address*/) const override {
    return MemoryKind::kDevice;
  }
  void copy(void* to, const void* from, size_t bytes) const override {
    std::memcpy(to, from, bytes);
  }

  std::shared_ptr<Stream> make_stream(int /*priority*/) override {
    return std::make_shared<CpuStream>(*this);
  }
  std::shared_ptr<Stream> wrap_stream(void* native) override {
    require(native == nullptr, Status::kInvalidArgument, "the CPU device has no CUDA streams");
    return make_stream(0);
  }
  std::shared_ptr<Event> make_event(bool timed) override {
    return std::make_shared<CpuEvent>(*this, timed);
  }
  std::shared_ptr<Pool> make_pool(const PoolOptions& options) override {
    require(options.kind == MemoryKind::kDevice && !options.numa_node, Status::kInvalidArgument,
            "pinned memory, managed memory and NUMA nodes need a GPU as the pool's device");
    return std::make_shared<CpuPool>(*this, options);
  }
};

}  // namespace

Device& Device::cpu() {
  static Device& instance = *new Cpu;
  return instance;
}

}  // namespace reprise
