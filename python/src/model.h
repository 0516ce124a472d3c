#pragma once

#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "devices.h"

namespace reprise::python {

/// Keys and values, as rp_options_set takes them.
using Options = std::vector<std::pair<std::string, nb::bytes>>;
Handle<rp_options> make_options(const Options& options, const Pool* pool);

/// A loaded model, with what each request needs of it.
struct Model {
  /// `results` is where outputs are allocated; null for the device's own pool.
  Model(Handle<rp_model> loaded, const Pool* results);

  Handle<rp_model> handle;
  rp_device* device;
  Handle<rp_pool> pool;
  std::vector<nb::str> output_names;
};

}  // namespace reprise::python
