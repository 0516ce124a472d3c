/* Times what the toolkit adds to a model, an allocation and a transfer: toolkit_costs MODEL
 *
 * The ways that are compared take turns, and each figure is a median of the host's wall clock. A
 * model's inputs are ones, with a dynamic first dimension of 1 and others of 128. */
#define _POSIX_C_SOURCE 200809L /* NOLINT */
#include <cuda_runtime_api.h>
#include <time.h>

#include "example.h"

enum { kRounds = 301, kMostPorts = 16, kMostAxes = 8 };

static rp_device* gpu;
static rp_stream* stream;

static double now_us(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec * 1e6 + (double)time.tv_nsec / 1e3;
}

static int by_value(const void* a, const void* b) {
  const double difference = *(const double*)a - *(const double*)b;
  return (difference > 0) - (difference < 0);
}

static double median(double* times) {
  qsort(times, kRounds, sizeof *times, by_value);
  return times[kRounds / 2];
}

/* The time of the stream's work since `start`. */
static double finish(double start) {
  check(rp_stream_synchronize(stream));
  return now_us() - start;
}

static rp_array* ones_for(const rp_value_info* input) {
  int64_t shape[kMostAxes];
  require(input->rank >= 0 && input->rank <= kMostAxes, "an input's rank is unknown or too large");
  for (int axis = 0; axis < input->rank; ++axis)
    shape[axis] = input->dims[axis] >= 0 ? input->dims[axis] : axis == 0 ? 1 : 128;
  rp_array* ones = NULL;
  check(rp_array_ones(rp_device_pool(gpu), input->dtype, input->rank, shape, NULL, &ones));
  return ones;
}

/* The model between two kernels of the caller's, so that the cost of its edges is counted. */
static rp_executable* graph_round(rp_binding* binding) {
  rp_program* program;
  rp_launch idle = {sizeof idle, .grid = {1}, .block = {32}};
  rp_graph* graph;
  rp_node *first, *last;
  rp_executable* executable;
  check(rp_program_create("idle.cu", "extern \"C\" __global__ void idle() {}", &program));
  check(rp_program_kernel(program, gpu, "idle", &idle.kernel));
  check(rp_graph_create(gpu, &graph));
  check(rp_graph_add_kernel(graph, (rp_after){0}, &idle, &first));
  check(rp_graph_add_model(graph, after(&first), binding, &last));
  check(rp_graph_add_kernel(graph, after(&last), &idle, NULL));
  check(rp_graph_instantiate(graph, &executable));
  rp_graph_release(graph);
  rp_kernel_release(idle.kernel);
  rp_program_release(program);
  return executable;
}

static void time_model(const char* path) {
  rp_model* model = load_model(path, gpu);
  const size_t input_count = rp_model_input_count(model);
  const size_t output_count = rp_model_output_count(model);
  require(input_count <= kMostPorts && output_count <= kMostPorts, "the model has too many ports");
  rp_array* arrays[kMostPorts];
  rp_tensor inputs[kMostPorts], outputs[kMostPorts];
  rp_binding* binding;
  rp_runner* runner;
  for (size_t i = 0; i < input_count; ++i) {
    arrays[i] = ones_for(rp_model_input(model, i));
    check(rp_array_as_tensor(arrays[i], &inputs[i]));
  }
  check(rp_binding_create(model, arrays, input_count, NULL, 0, &binding));
  for (size_t i = 0; i < output_count; ++i)
    check(rp_array_as_tensor(rp_binding_output(binding, i), &outputs[i]));
  check(rp_runner_create(model, &runner));
  rp_executable* graph = graph_round(binding);

  double alone[kRounds], inside[kRounds];
  for (int round = 0; round < kRounds; ++round) {
    double start = now_us();
    check(rp_runner_run(runner, inputs, input_count, outputs, output_count));
    alone[round] = now_us() - start;
    start = now_us();
    check(rp_executable_launch(graph, stream));
    inside[round] = finish(start);
  }
  printf("model: %.1f us alone, %.1f us between two empty kernels of a graph\n", median(alone),
         median(inside));
  rp_executable_release(graph);
  rp_runner_release(runner);
  rp_binding_release(binding);
  rp_model_release(model);
  for (size_t i = 0; i < input_count; ++i) rp_array_release(arrays[i]);
}

static void time_pool(int64_t bytes) {
  double allocation[kRounds], release[kRounds];
  rp_pool* pool = rp_device_pool(gpu);
  for (int round = 0; round < kRounds; ++round) {
    rp_array* array;
    const double start = now_us();
    check(rp_array_empty(pool, RP_UINT8, 1, &bytes, stream, &array));
    const double middle = now_us();
    rp_array_release(array);
    release[round] = now_us() - middle;
    allocation[round] = middle - start;
  }
  printf("pool, %ld bytes: %.2f us to allocate, %.2f us to release\n", (long)bytes,
         median(allocation), median(release));
}

static void time_transfers(int64_t bytes) {
  const rp_pool_options options = {sizeof options, RP_MEMORY_KIND_PINNED};
  rp_pool* pinned;
  rp_array* ours[2]; /* on the host, then on the GPU */
  void* plain[2];
  check(rp_pool_create(gpu, &options, &pinned));
  check(rp_array_empty(pinned, RP_UINT8, 1, &bytes, NULL, &ours[0]));
  check(rp_array_empty(rp_device_pool(gpu), RP_UINT8, 1, &bytes, NULL, &ours[1]));
  require(!cudaMallocHost(&plain[0], bytes) && !cudaMalloc(&plain[1], bytes), "out of memory");
  for (int from = 0; from < 2; ++from) {
    double our_us[kRounds], plain_us[kRounds];
    for (int round = 0; round < kRounds; ++round) {
      double start = now_us();
      check(rp_array_copy(ours[1 - from], ours[from], stream));
      our_us[round] = finish(start);
      start = now_us();
      require(!cudaMemcpyAsync(plain[1 - from], plain[from], bytes, cudaMemcpyDefault,
                               rp_stream_native(stream)),
              "cudaMemcpyAsync failed");
      plain_us[round] = finish(start);
    }
    printf("pinned, %ld bytes %s the GPU: %.1f GB/s, %.1f%% of cudaMemcpyAsync\n", (long)bytes,
           from == 0 ? "to" : "from", (double)bytes / median(our_us) / 1e3,
           100 * median(plain_us) / median(our_us));
  }
  cudaFreeHost(plain[0]);
  cudaFree(plain[1]);
  rp_array_release(ours[0]);
  rp_array_release(ours[1]);
  rp_pool_release(pinned);
}

int main(int argc, char** argv) {
  require(argc == 2, "usage: toolkit_costs MODEL");
  check(rp_device_get("cuda", &gpu));
  check(rp_stream_create(gpu, 0, &stream));
  printf("%s\n", rp_device_name(gpu));
  time_model(argv[1]);
  time_pool(1 << 10);
  time_pool(1 << 24);
  time_transfers(1 << 20);
  time_transfers(1 << 25);
  rp_stream_release(stream);
  return 0;
}
