#include "toolkit/tensor_map.h"

#include "runtime/cuda/gpu_processor.h"

namespace reprise {

void encode_tensor_map(const Processor& gpu, const TensorMapLayout& layout, void* map) {
  const cuda::OnGpu current(gpu);
  encode_tensor_map(layout, map);
}

}  // namespace reprise
