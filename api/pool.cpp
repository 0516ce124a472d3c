#include "api/arrays.h"

using namespace reprise;
using api::given;
using api::guarded;
using api::produce;

namespace {

constexpr Status kInvalid = Status::kInvalidArgument;

PoolOptions options_of(const rp_pool_options& options) {
  require(static_cast<unsigned>(options.kind) <= RP_MEMORY_KIND_MANAGED, kInvalid,
          "{} is not an rp_memory_kind", static_cast<int>(options.kind));
  return {static_cast<MemoryKind>(options.kind), options.limit,
          options.has_numa_node != 0 ? std::optional(options.numa_node) : std::nullopt};
}

}  // namespace

rp_status rp_pool_create(rp_device* device, const rp_pool_options* options, rp_pool** pool) {
  return produce(pool, "pool", [&] {
    const PoolOptions asked =
        options != nullptr ? options_of(api::sized(options, "options")) : PoolOptions();
    return new rp_pool{api::device_of(device).make_pool(asked)};
  });
}

void rp_pool_release(rp_pool* pool) {
  if (pool != nullptr && !pool->is_default) delete pool;
}

rp_pool* rp_device_pool(rp_device* device) {
  static std::mutex mutex;
  rp_pool* handle = nullptr;
  guarded([&] {
    static auto& handles = *new std::map<const Pool*, rp_pool>;
    Pool& pool = api::device_of(device).default_pool();
    const std::scoped_lock lock(mutex);
    handle = &handles.try_emplace(&pool, rp_pool{pool.shared_from_this(), true}).first->second;
  });
  return handle;
}

rp_status rp_pool_trim(rp_pool* pool, uint64_t keep_bytes) {
  return guarded([&] { given(pool, "pool").pool->trim(keep_bytes); });
}

rp_status rp_pool_get(const rp_pool* pool, rp_pool_statistic statistic, uint64_t* value) {
  return produce(value, "value", [&] {
    const Pool& asked = *given(pool, "pool").pool;
    switch (statistic) {
      case RP_POOL_USED_BYTES: return asked.used_bytes();
      case RP_POOL_PEAK_USED_BYTES: return asked.peak_bytes();
      case RP_POOL_RESERVED_BYTES: return asked.reserved_bytes();
      case RP_POOL_ALLOCATIONS: return asked.allocations();
      case RP_POOL_LIMIT_BYTES: return asked.options.limit;
    }
    fail(kInvalid, "{} is not an rp_pool_statistic", static_cast<int>(statistic));
  });
}

rp_status rp_options_set_pool(rp_options* options, rp_pool* pool) {
  return guarded([&] {
    const std::shared_ptr<Pool>& source = given(pool, "pool").pool;
    require(source->options.kind == MemoryKind::kDevice, kInvalid,
            "a model's pool must hold device memory, not pinned or managed memory");
    given(options, "options").options.set("device", source->device.label);
    options->options.pool = source;
  });
}
