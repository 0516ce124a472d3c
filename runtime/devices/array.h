// Tensors on any device: strided views of shared storage.
#pragma once

#include "runtime/devices/lease.h"
#include "runtime/devices/pool.h"
#include "runtime/tensors/tensor.h"

namespace reprise {

/// A range of memory that stays until the streams that use it are done with it. Thread-safe.
class Storage : public std::enable_shared_from_this<Storage> {
 public:
  enum class Access {
    kOpen,
    kInGraph,  // an allocation node's, which has memory only while its graph runs
    kClosed,   // it has no memory now
  };

  explicit Storage(const std::shared_ptr<Pool::Block>& block);
  /// `owner` keeps the memory.
  Storage(Device& device, MemoryKind kind, std::span<std::byte> bytes, KeepAlive owner);
  ~Storage();

  void require_open() const;
  /// Notes that work on `stream` uses it.
  void use_on(Stream& stream);

  Device& device;  // the CPU, for pinned memory
  const MemoryKind kind;
  const std::span<std::byte> bytes;
  std::atomic<Access> access = Access::kOpen;
  Lease lease;

 private:
  Pool::Block* block_ = nullptr;
};

struct Array {
  /// Dense, with its elements uninitialised. It is usable in the order of `stream`, or at once if
  /// that is null.
  static Array allocate(Pool& pool, DType dtype, Dims shape, Stream* stream);
  /// Round memory that `owner` keeps. Checks all that can be checked.
  static Array wrap(Device& device, void* data, DType dtype, Dims shape, Dims strides,
                    KeepAlive owner, std::optional<MemoryKind> kind = {});

  Device& device() const { return storage->device; }
  int rank() const { return static_cast<int>(shape.size()); }
  int64_t count() const { return element_count(shape); }
  int64_t bytes() const { return count() * size_of(dtype); }
  bool is_dense() const;
  /// The memory from its lowest element to its highest.
  std::span<std::byte> extent() const;
  bool overlaps(const Array& other) const;
  /// These say what `role` the array has, in their errors.
  void require_writable(std::string_view role) const;
  void require_dense(std::string_view role) const;

  /// Any view inside the storage. `offset` counts elements from the first.
  Array view(Dims new_shape, Dims new_strides, int64_t offset) const;
  Array slice(int axis, int64_t start, int64_t length, int64_t step) const;
  Array transpose(std::span<const int> axes) const;
  /// One dimension may be -1.
  Array reshape(Dims new_shape) const;
  Array broadcast(const Dims& new_shape) const;

  std::shared_ptr<Storage> storage;
  std::byte* data = nullptr;  // the first element
  DType dtype = DType::kFloat32;
  Dims shape, strides;  // strides count elements
  bool is_read_only = false;
};

}  // namespace reprise
