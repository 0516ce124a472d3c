// A Python number as the value of a fill. The C API takes a double, and integers have more bits.
#pragma once

#include <cmath>
#include <limits>

#include "handles.h"

namespace reprise::python {

struct Number {
  /// The double that the library stores as this very number, or rounds as a float.
  double for_dtype(rp_dtype dtype) const {
    const auto nearest = static_cast<double>(exact);
    if (dtype != RP_INT64 && dtype != RP_UINT64) return nearest;
    // The library takes a dtype's greatest value as the double just past it.
    const long double greatest = dtype == RP_INT64 ? 0x1p63L - 1 : 0x1p64L - 1;
    if (exact > greatest || (exact != nearest && exact != greatest && !std::isnan(exact))) {
      throw Failure(RP_INVALID_ARGUMENT,
                    std::string("the value does not fit in ") + rp_dtype_name(dtype) +
                        ", or in the 53 bits that a fill takes; copy_from takes all 64");
    }
    return nearest;
  }

  long double exact;
  static_assert(std::numeric_limits<long double>::digits >= 64);
};

}  // namespace reprise::python

template <>
struct nanobind::detail::type_caster<reprise::python::Number> {
  NB_TYPE_CASTER(reprise::python::Number, const_name("float"))

  bool from_python(handle source, uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    if (PyIndex_Check(source.ptr()) != 0 && (read<int64_t>(source) || read<uint64_t>(source)))
      return true;
    if (!read<double>(source)) return false;
    // Integers just below the least of 64 bits round to it.
    if (PyLong_Check(source.ptr()) && value.exact == -0x1p63L) value.exact -= 1;
    return true;
  }

 private:
  template <class T>
  bool read(handle source) {
    T number{};
    if (!try_cast(source, number)) return false;
    value.exact = number;
    return true;
  }
};
