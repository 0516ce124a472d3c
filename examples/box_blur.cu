// The mean of each pixel's 3 x 3 neighbourhood.
//
// A block makes 32 x 32 pixels from a tile of 34 x 40 that the TMA unit loads, with zeros outside
// the image. The tile has a margin of one row, and of four columns, because a tile's rows must
// start on 16 bytes.
struct alignas(64) TensorMap {
  unsigned long long opaque[16];
};

extern "C" __global__ void box_blur(float* blurred, const __grid_constant__ TensorMap image,
                                    int rows, int columns) {
  __shared__ alignas(128) float tile[34][40];
  __shared__ unsigned long long arrival;
  const unsigned barrier = __cvta_generic_to_shared(&arrival);
  const int top = blockIdx.y * 32, left = blockIdx.x * 32, y = threadIdx.y, x = threadIdx.x;
  if (x == 0 && y == 0) {
    asm volatile(
        "mbarrier.init.shared.b64 [%0], 1;\n"
        "fence.proxy.async;\n"
        "mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;\n"
        "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
        " [%2], [%3, {%4, %5}], [%0];" ::"r"(barrier),
        "n"(sizeof tile), "r"(unsigned(__cvta_generic_to_shared(tile))), "l"(&image), "r"(left - 4),
        "r"(top - 1)
        : "memory");
  }
  __syncthreads();
  asm volatile(
      "{ .reg .pred done;\n"
      "again: mbarrier.try_wait.parity.shared.b64 done, [%0], 0;\n"
      "@!done bra again; }" ::"r"(barrier)
      : "memory");

  float sum = 0;
  for (int i = 0; i < 9; ++i) sum += tile[y + i / 3][x + 3 + i % 3];
  if (top + y < rows && left + x < columns) blurred[(top + y) * columns + left + x] = sum / 9;
}
