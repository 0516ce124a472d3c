#pragma once

#include <string>

namespace reprise {

/// JSON, described in docs/toolkit.md.
std::string devices_report();

enum class CudaPart { kHeaders, kDriverRelease, kDriver, kNvrtc, kCublasLt, kCudnn };
/// Fails with kNoDevice if that part is missing.
std::string cuda_version(CudaPart part);

}  // namespace reprise
