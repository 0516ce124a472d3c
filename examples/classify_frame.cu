// The kernels on either side of an ImageNet classifier. HALF says that it takes float16.
#ifdef HALF
struct Real {
  __device__ Real(float x) { asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x)); }
  __device__ operator float() const {
    float x;
    asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
    return x;
  }
  unsigned short bits;
};
#else
using Real = float;
#endif

// RGB bytes to normalised planes, from the nearest pixel. A block is one row of one plane.
extern "C" __global__ void preprocess(Real* image, const unsigned char* frame, int width,
                                      int height) {
  const float mean[] = {0.485f, 0.456f, 0.406f}, spread[] = {0.229f, 0.224f, 0.225f};
  const int side = blockDim.x, x = threadIdx.x, y = blockIdx.x, plane = blockIdx.y;
  const float level = frame[(y * height / side * width + x * width / side) * 3 + plane] / 255.0f;
  image[(plane * side + y) * side + x] = (level - mean[plane]) / spread[plane];
}

// A block is one class, and counts the classes that beat it.
extern "C" __global__ void top_five(int* best, const Real* logits) {
  const float own = logits[blockIdx.x], other = logits[threadIdx.x];
  const int rank = __syncthreads_count(other > own || (other == own && threadIdx.x < blockIdx.x));
  if (threadIdx.x == 0 && rank < 5) best[rank] = blockIdx.x;
}
