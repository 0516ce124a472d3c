// What the toolkit's tests launch.
using Condition = unsigned long long;

// Shifts a decimal digit in, so that the result shows the order of the launches.
extern "C" __global__ void append(int* x, int digit) {
  asm volatile("griddepcontrol.wait;" ::: "memory");
  x[threadIdx.x] = x[threadIdx.x] * 10 + digit;
}

extern "C" __global__ void choose(Condition condition, const int* value) {
  cudaGraphSetConditional(condition, *value);
}

extern "C" __global__ void count_down(Condition condition, int* left) {
  cudaGraphSetConditional(condition, --*left > 0);
}

// Holds its stream until the host opens the gate, or for five seconds.
extern "C" __global__ void hold(const volatile int* gate) {
  for (int waits = 0; *gate == 0 && waits < 50000; ++waits) __nanosleep(100000);
}

extern "C" __global__ void describe_launch(unsigned* facts) {
  asm("mov.u32 %0, %%cluster_nctarank;" : "=r"(facts[0]));
  asm("mov.u32 %0, %%dynamic_smem_size;" : "=r"(facts[1]));
}

struct alignas(64) TensorMap {
  unsigned long long opaque[16];
};

// Copies out one tile of a tensor of rank 4, as it lies in shared memory.
extern "C" __global__ void load_tile(unsigned char* out, const __grid_constant__ TensorMap map,
                                     int bytes, int is_im2col, int c, int w, int h, int n) {
  __shared__ alignas(1024) unsigned char tile[8192];
  __shared__ unsigned long long arrival;
  const unsigned barrier = __cvta_generic_to_shared(&arrival), to = __cvta_generic_to_shared(tile);
  asm volatile(
      "mbarrier.init.shared.b64 [%0], 1; fence.proxy.async;"
      "mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(barrier),
      "r"(bytes));
#define LOAD(mode, offsets)                                                                   \
  asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global" mode                          \
               ".mbarrier::complete_tx::bytes [%0], [%1, {%3, %4, %5, %6}], [%2]" offsets ";" \
               :                                                                              \
               : "r"(to), "l"(&map), "r"(barrier), "r"(c), "r"(w), "r"(h), "r"(n))
  if (is_im2col) {
    LOAD(".im2col", ", {0, 0}");
  } else {
    LOAD("", "");
  }
  for (int done = 0, tries = 0; !done && tries < 1000; ++tries) {
    asm volatile(
        "{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], 0; selp.b32 %0, 1, 0, p; }"
        : "=r"(done)
        : "r"(barrier)
        : "memory");
  }
  for (int i = 0; i < bytes; ++i) out[i] = tile[i];
}
