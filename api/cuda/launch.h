#pragma once

#include "api/arrays.h"
#include "reprise/program.h"
#include "toolkit/cuda/kernel.h"

struct rp_kernel {
  std::shared_ptr<reprise::cuda::Kernel> kernel;
};

namespace reprise::api {

/// It points into the launch's arguments.
cuda::KernelCall call_of(const rp_launch* launch);

}  // namespace reprise::api
