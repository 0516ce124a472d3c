// DLPack's Python protocol and its C exchange API, over the C API's import and export.
#pragma once

#include "tensor.h"

namespace reprise::python {

/// Another library's tensor, with no copy.
struct Imported {
  Tensor tensor;
  /// On a GPU: the cudaStream_t in whose order its elements are ready.
  intptr_t stream = kDefaultStream;

  /// Later work on `consumer` can use the tensor. If that is null, this waits.
  void make_ready_for(rp_stream* consumer) const;
};

/// Nothing if the object does not speak DLPack.
std::optional<Imported> import_dlpack(nb::handle object);

/// Shares the memory of any array. It is ready in the order of `stream`, or else on return.
Tensor share(nb::handle object, const Stream* stream = nullptr);

/// Makes the class a producer.
void add_dlpack_protocol(nb::class_<Tensor>& tensors);

}  // namespace reprise::python
