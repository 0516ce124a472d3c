// Without CUDA there is no GPU's stream for these to be called with.
#include "runtime/support/error.h"
#include "toolkit/devices_report.h"
#include "toolkit/transfer.h"

namespace reprise {
namespace {

[[noreturn]] void refuse() { fail(Status::kNoDevice, "this build of Reprise has no CUDA support"); }

}  // namespace

void fill_on_gpu(const Array& /*to*/, double /*first*/, double /*step*/, Stream& /*stream*/) {
  refuse();
}
void copy_on_gpu(const Array& /*to*/, const Array& /*from*/, Stream& /*stream*/) { refuse(); }
std::string cuda_version(CudaPart /*part*/) { refuse(); }

}  // namespace reprise
