// NumPy's dtypes and arrays. Its DLPack support would leave out ml_dtypes' types and strings.
#pragma once

#include "tensor.h"

namespace reprise::python {

bool is_numpy_array(nb::handle object);

/// Anything that numpy.dtype takes. Any kind of text or object is a string.
rp_dtype dtype_from(nb::handle like);
/// None for RP_UNDEFINED.
nb::handle to_numpy_dtype(rp_dtype dtype);

/// numpy.asarray, which also makes lists and scalars `wanted`, if they are of its kind. It
/// refuses a number that does not fit.
nb::object as_numpy_array(nb::handle object, rp_dtype wanted = RP_UNDEFINED);
/// Shares the array's memory, unless that is misaligned or in the other byte order.
Tensor from_numpy(nb::handle array);
/// Shares the memory of a tensor on the CPU.
nb::object to_numpy(const Tensor& tensor);

/// An array of str or bytes as the C API takes it.
struct Strings {
  explicit Strings(nb::handle array);

  Dims shape;
  std::vector<std::string> texts;
  std::vector<const char*> pointers;
};
nb::object strings_to_numpy(const rp_tensor& tensor);

}  // namespace reprise::python
