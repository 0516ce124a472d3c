#include "runtime/cuda/green_context.h"

#include <atomic>
#include <mutex>
#include <set>

#include "runtime/cuda/explicit_graph.h"
#include "runtime/support/error.h"
#include "runtime/support/log.h"

namespace reprise::cuda {
namespace {

struct Contexts {
  std::mutex mutex;
  std::set<CUcontext> all;
};

Contexts& ours() {
  static Contexts& contexts = *new Contexts;  // a build may outlast the program's statics
  return contexts;
}

bool is_ours(CUcontext context) {
  const std::scoped_lock lock(ours().mutex);
  return ours().all.contains(context);
}

Owned<CUgreenCtx> make_green_context() {
  CUdevice device = 0;
  RP_CUDA(cuCtxGetDevice, &device);
  CUdevResource all_sms{};
  RP_CUDA(cuDeviceGetDevResource, device, &all_sms, CU_DEV_RESOURCE_TYPE_SM);
  CUdevResourceDesc description = nullptr;
  RP_CUDA(cuDevResourceGenerateDesc, &description, &all_sms, 1);
  CUgreenCtx green = nullptr;
  RP_CUDA(cuGreenCtxCreate, &green, description, device, CU_GREEN_CTX_DEFAULT_STREAM);
  return RP_OWN(driver(), green, cuGreenCtxDestroy);
}

void adopt_kernel(CUgraphNode node) {
  CUDA_KERNEL_NODE_PARAMS launch{};
  RP_CUDA(cuGraphKernelNodeGetParams, node, &launch);
  if (!is_ours(launch.ctx)) return;
  launch.ctx = current_context();
  if (launch.kern != nullptr) launch.func = nullptr;  // or the driver would not read `ctx`
  RP_CUDA(cuGraphKernelNodeSetParams, node, &launch);
}

}  // namespace

void in_new_green_context(const std::function<void()>& create) {
  Owned<CUgreenCtx> green;
  try {
    green = make_green_context();
  } catch (const Error& error) {
    if (error.status() != Status::kInternal) throw;
    static std::atomic_flag has_warned;
    if (!has_warned.test_and_set()) {
      log(LogLevel::kWarning, "no thread may wait for the whole device while a graph is built: {}",
          error.what());
    }
    return create();
  }
  CUcontext context = nullptr;
  RP_CUDA(cuCtxFromGreenCtx, &context, green);
  RP_CUDA(cuCtxPushCurrent, context);
  const Owned<CUcontext> pushed(context, [](CUcontext) { RP_DRIVER(cuCtxPopCurrent)(nullptr); });
  create();
  green.forget();
  const std::scoped_lock lock(ours().mutex);
  ours().all.insert(context);
}

// A copy or a fill does not tell its context, but takes the current one when its parameters are
// set.
void adopt(CUgraphNode node) {
  const NodeKind kind = kind_of(node);
  if (kind == NodeKind::kKernel) {
    adopt_kernel(node);
  } else if (kind == NodeKind::kMemcpy) {
    CUDA_MEMCPY3D copy{};
    RP_CUDA(cuGraphMemcpyNodeGetParams, node, &copy);
    RP_CUDA(cuGraphMemcpyNodeSetParams, node, &copy);
  } else if (kind == NodeKind::kMemset) {
    CUDA_MEMSET_NODE_PARAMS fill{};
    RP_CUDA(cuGraphMemsetNodeGetParams, node, &fill);
    RP_CUDA(cuGraphMemsetNodeSetParams, node, &fill);
  }
}

}  // namespace reprise::cuda
