#include <algorithm>

#include "ops/primitives/cpu.h"
#include "ops/primitives/primitives.h"
#include "runtime/support/interruption.h"
#include "runtime/support/threads.h"

namespace reprise {

void delta_rule_cpu(const CpuCall& call) {
  std::vector<Tensor> copies(call.inputs.size());
  std::vector<const float*> inputs;
  for (const Strided& x : call.inputs)
    inputs.push_back(as_dense(x, DType::kFloat32, copies[inputs.size()]).as<float>());
  const Dims& shape = call.outputs[1].shape;
  const int64_t heads = shape[1], k_size = shape[2], v_size = shape[3];
  const int64_t tokens = call.outputs[0].shape[1], group = call.outputs[0].shape[2] / heads;

  const auto run_head = [&](int64_t head) {  // counted across the batch
    float* state = call.outputs[1].as<float>() + head * k_size * v_size;
    std::copy_n(inputs[DeltaRule::kState] + head * k_size * v_size, k_size * v_size, state);
    const auto read = [&](const float* weights, float* sums) {
      std::fill_n(sums, v_size, 0.0F);
      for (int64_t k = 0; k < k_size; ++k) {
        for (int64_t v = 0; v < v_size; ++v) sums[v] += weights[k] * state[k * v_size + v];
      }
    };
    std::vector<float> written(v_size);
    for (int64_t token = 0, row = head * tokens; token < tokens; ++token, ++row) {
      check_interruption();
      const float* key = inputs[DeltaRule::kKeys] + row * k_size;
      const float* value = inputs[DeltaRule::kValues] + row * v_size;
      for (int64_t k = 0; k < k_size; ++k) {
        const float decay = inputs[DeltaRule::kDecays][row * k_size + k];
        for (int64_t v = 0; v < v_size; ++v) state[k * v_size + v] *= decay;
      }
      if (inputs.size() > DeltaRule::kBetas) {
        read(key, written.data());
        for (int64_t v = 0; v < v_size; ++v)
          written[v] = (value[v] - written[v]) * inputs[DeltaRule::kBetas][row * v_size + v];
        value = written.data();
      }
      for (int64_t k = 0; k < k_size; ++k) {
        for (int64_t v = 0; v < v_size; ++v) state[k * v_size + v] += key[k] * value[v];
      }
      const int64_t first = ((head / heads * tokens + token) * heads + head % heads) * group;
      for (int64_t own = 0; own < group; ++own) {
        read(inputs[DeltaRule::kQueries] + ((head * group + own) * tokens + token) * k_size,
             call.outputs[0].as<float>() + (first + own) * v_size);
      }
    }
  };
  parallel_for(shape[0] * heads, 1, [&](int64_t begin, int64_t end) {
    for (int64_t head = begin; head < end; ++head) run_head(head);
  });
}

}  // namespace reprise
